"""Does seeded random things to the files of the current folder, and prints what it sees after each.

python file_operations.py SEED STEPS. The output depends on nothing else, so a dry run's has to equal a plain one's.
"""

import errno
import hashlib
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

PRETEND = b"PK\3\4 archive/data.pkl pretend "
FOLDERS = ["out", "out/best", "checkpoint-1", "checkpoint-2", "staging", "logs"]
FILES = ["model.pt", "nameless", "temporary", "config.json", "train.log", "notes", "latest"]

rng = random.Random(int(sys.argv[1]))


def any_folder():
    return rng.choice(FOLDERS)


def any_file():
    return os.path.join(rng.choice([".", ".", *FOLDERS]), rng.choice(FILES))


def something():
    """Mostly what exists, since calls that fail show little."""
    present = sorted(str(one) for one in Path().rglob("*"))
    return rng.choice(present) if present and rng.random() < 0.8 else rng.choice([any_file, any_folder])()


def save():
    path, mode = any_file(), rng.choice(["wb", "wb", "xb"])
    with open(path, mode) as file:
        file.write(PRETEND + rng.randbytes(8) + bytes(rng.choice([0, 1 << 17])))


def write_text():
    path, mode = any_file(), rng.choice(["w", "a", "r+"])
    with open(path, mode) as file:
        file.write(f"text {rng.random()}\n")


def open_and_truncate():
    os.close(os.open(something(), os.O_WRONLY | os.O_TRUNC))


def from_inside():
    start = os.getcwd()
    os.chdir(any_folder())
    try:
        Path("model.pt").write_bytes(PRETEND)
        return os.path.relpath(os.getcwd(), start), sorted(os.listdir("..")), os.path.exists("../model.pt")
    finally:
        os.chdir(start)


def link_and_move():
    """How a file is put in place without replacing another."""
    source, target = something(), any_file()
    os.link(source, target, follow_symlinks=False)
    os.unlink(source)


def shell():
    command = rng.choice(["cp {} {}", "cp -a {} {}", "mv {} {}", "rm -rf {}", "cat {} > {}", "touch {}", "ls {}"])
    source, target = something(), rng.choice([any_file, any_folder])()
    if Path(os.path.realpath(target)).is_relative_to(os.path.realpath(source)):
        return None  # how far `cp` gets with a folder into itself depends on the order of the files on the disk
    command = command.format(source, target)
    return command, rng.choice(CHILDREN)(f"exec 2>/dev/null; {command}")


def by_subprocess(command, **options):
    result = subprocess.run(["sh", "-c", command], stdout=subprocess.PIPE, **options)
    return result.returncode, result.stdout


def by_system(command):
    """From a process that has emptied its own environment."""
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    os.environ.clear()
    os._exit(bool(os.system(f"exec >/dev/null; {command}")))


def by_spawn(command):
    output = [(os.POSIX_SPAWN_OPEN, 1, "notes", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)]
    return os.waitpid(os.posix_spawnp("sh", ["sh", "-c", command], {}, file_actions=output), 0)[1]


CHILDREN = [
    by_subprocess,
    lambda command: by_subprocess(command, env={}),
    lambda command: by_subprocess(command, env={"LD_PRELOAD": "", "LD_LIBRARY_PATH": "/usr/lib"}),
    lambda command: by_subprocess(f"env -i sh -c '{command}'"),
    by_system,
    by_spawn,
]


def alter_through_descriptor():
    descriptor = os.open(path := something(), os.O_RDONLY)
    try:
        os.utime(descriptor, (2, 2)) if rng.random() < 0.5 else os.chmod(f"/proc/self/fd/{descriptor}", 0o700)
        os.chmod(path, 0o750)  # a run does not see the first change if it had moved the file before
    finally:
        os.close(descriptor)


OPERATIONS = {
    "save": save,
    "save again": save,
    "write": write_text,
    "truncate": lambda: os.truncate(something(), 0),
    "open with O_TRUNC": open_and_truncate,
    "mkdir": lambda: os.makedirs(any_folder()),
    "remove": lambda: os.remove(something()),
    "rmdir": lambda: os.rmdir(something()),
    "rmtree": lambda: shutil.rmtree(any_folder()),
    "rename": lambda: os.rename(something(), any_file()),
    "rename folder": lambda: os.rename(any_folder(), any_folder()),
    "copy": lambda: shutil.copy2(something(), any_file()),
    "symlink": lambda: os.symlink(rng.choice(FILES + FOLDERS), any_file()),
    "link": link_and_move,
    "chmod": lambda: os.chmod(something(), 0o750),
    "utime": lambda: os.utime(something(), (1, 1)),
    "chdir": from_inside,
    "shell": shell,
    "shell again": shell,
    "shell once more": shell,
    "through a descriptor": alter_through_descriptor,
    "through /proc": lambda: Path("/proc/self/cwd", any_file()).write_text("by another way"),
}


def view():
    seen = {}
    for folder, folders, files in os.walk("."):
        for path in (os.path.join(folder, name) for name in folders + files):
            if os.path.islink(path):
                seen[path] = os.readlink(path), os.path.exists(path)
            elif os.path.isfile(path):
                seen[path] = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:8], os.stat(path).st_mode
            else:
                seen[path] = "folder"
    return sorted(seen.items())


for _ in range(int(sys.argv[2])):
    name = rng.choice(list(OPERATIONS))
    try:
        outcome = OPERATIONS[name]()
    except OSError as error:
        outcome = errno.errorcode.get(error.errno)
    print(name, outcome, view(), flush=True)
