"""The tutorial's commands give what it shows, and the manual's links lead somewhere."""

import re
import shlex
import shutil
import subprocess

import pytest
from support import ROOT, memprof

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md", ROOT / "examples/README.md"]


def sessions(page):
    """Each command, with the lines of its output that are shown."""
    text = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
    return {command: shown for command, *shown in map(str.splitlines, text.split("$ ")[1:])}


def wording(text):
    """Figures differ a little between torch's releases."""
    return " ".join(re.sub(r"\d+\.\d+( [kMG]B)?|\d+%", "N", text).split())


def test_the_tutorial(folder):
    shutil.copy(ROOT / "examples/tutorial/train.py", folder)
    for number, (command, shown) in enumerate(sessions(ROOT / "docs/tutorial.md").items()):
        program, *arguments = shlex.split(command)
        if program == "memprof":
            result = memprof(*arguments, status=int(number == 0))
        else:
            result = subprocess.run([program, *arguments], check=True, capture_output=True, text=True)
        for line in shown:
            assert wording(line) in wording(result.stdout + result.stderr)


def test_the_readme_shows_a_part_of_the_tutorial():
    tutorial = sessions(ROOT / "docs/tutorial.md")
    assert all(set(shown) <= set(tutorial[command]) for command, shown in sessions(ROOT / "README.md").items())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (
            anchor
        )
