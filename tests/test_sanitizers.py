"""The ledger under AddressSanitizer, UBSan and ThreadSanitizer."""

import platform
import subprocess

import pytest
from support import ROOT, without_dry_run


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_ledger(sanitizers, tmp_path, monkeypatch):
    for name in without_dry_run():
        monkeypatch.delenv(name, raising=False)
    sources = [ROOT / "tests/native/stress.cpp", *sorted(ROOT.glob("csrc/ledger/*.cpp"))]
    (tmp_path / "all.cpp").write_text(
        "".join(f'#include "{source}"\n' for source in sources)
    )  # one unit compiles faster
    flags = [
        "-std=c++17",
        "-O1",
        "-g1",
        "-D_GLIBCXX_ASSERTIONS",
        f"-fsanitize={sanitizers}",
        "-fno-sanitize-recover=all",
    ]
    subprocess.run(
        ["c++", *flags, f"-I{ROOT / 'csrc'}", "all.cpp", "-o", "stress", "-pthread"], cwd=tmp_path, check=True
    )
    for seed in "123":
        # Older sanitizers fail at start-up under newer kernels' address randomisation.
        command = ["setarch", platform.machine(), "-R", tmp_path / "stress", seed]
        result = subprocess.run(command, capture_output=True, text=True, timeout=200)
        assert (result.stdout, result.stderr) == ("exact\n", "")
