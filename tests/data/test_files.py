"""The profile's file, and what happens with files that are not profiles."""

import json
import os
import pickle
import random

import pytest
from samples import SAVED, sample, saved
from support import memprof, refusal

from line_memprof import load_stats
from line_memprof.cli.main import main
from line_memprof.data import file
from line_memprof.data.schema import FORMAT_VERSION
from line_memprof.errors import ProfileFileError

MIB = 2**20


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_version_opens_whole(version):
    profile = load_stats(SAVED / f"format{version}.memprof")
    assert profile.timings[("/project/train.py", 8, "step")] == [(9, 2, 24 * MIB), (10, 2, 8 * MIB), (11, 2, -24 * MIB)]
    assert profile.to_dict()["devices"]["cuda:0"]["peak"] == 20 * MIB
    assert profile.to_dict() == sample(version)


@pytest.mark.parametrize("form", ["text", "csv", "html"])
def test_an_explained_profile_of_the_first_release_opens_whole(form):
    path = SAVED / "format1-explained.memprof"
    document = json.loads(path.read_text())
    assert load_stats(path).to_dict() == document and all(document[key] for key in ("ooms", "findings", "modules"))
    assert "history.append" in memprof("view", path, "--format", form).stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "truncated"),
        (json.dumps(sample()).encode()[:500], "truncated"),
        (json.dumps({**sample(), "lines": [{}]}).encode(), "damaged"),
        (json.dumps({**sample(), "format_version": 99}).encode(), "Upgrade line_memprof"),
        (pickle.dumps({"timings": {}}), "not a line_memprof profile"),
        (b'{"traceEvents": []}', "not a line_memprof profile"),
        (b"[" * 100_000, "not a line_memprof profile"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_one_line(content, message, folder):
    (folder / "bad.memprof").write_bytes(content)
    assert message in refusal("view", "bad.memprof")


def test_missing_and_oversized_files(folder):
    assert "No such file" in refusal("view", "absent.memprof")
    with open("huge.memprof", "wb") as huge:
        huge.truncate(file.LARGEST_FILE + 1)
    assert "too large: the limit is 256 MB" in refusal("view", "huge.memprof")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_exported_json_opens_after_windows_has_saved_it(encoding, folder):
    exported = memprof("view", SAVED / "format1.memprof", "--format", "json").stdout
    (folder / "copy.json").write_text(exported, encoding=encoding, newline="\r\n")
    assert load_stats("copy.json").to_dict() == sample()


def test_random_damage_is_refused_or_shown(folder):
    rng = random.Random(0)
    refused = 0
    for _ in range(150):
        parent = document = sample()
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (parent[key] and isinstance(parent[key], dict | list)) or rng.random() < 0.1:
                break
            parent = parent[key]
        parent[key] = rng.choice([None, "x", -1, 0, 1.5, [], {}])
        path = saved("damaged.memprof", document)
        try:
            load_stats(path)
        except ProfileFileError:
            refused += 1
            continue
        for form in FORMATS:
            assert main(["view", path, "--format", form, "-o", "report"]) == 0
    assert 75 < refused < 150


FORMATS = ("text", "json", "csv", "html")


def test_a_failed_save_keeps_the_old_file(folder, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    profile = load_stats(saved("kept.memprof", sample()))
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"kept\.memprof"):
        file.save(profile, "kept.memprof")
    assert os.listdir() == ["kept.memprof"] and load_stats("kept.memprof") == profile
