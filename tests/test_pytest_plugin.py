"""Memory budgets, in real pytest runs."""

import re
import xml.etree.ElementTree as ET

import pytest
from support import ROOT, python, without_dry_run, write

from line_memprof import dry_run
from line_memprof.native import shipped

PYTEST = ["-m", "pytest", "-p", "line_memprof.pytest_plugin", "-p", "no:cacheprovider", "--strict-markers"]
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

SUITE = """
    import gc, unittest
    import pytest
    from blocks import *

    limit = pytest.mark.cuda_memory_limit

    @pytest.fixture(autouse=True)
    def exact_blocks():
        torch.cuda.empty_cache()

    @pytest.fixture
    def weights():
        return block(10)

    @limit("8 MiB")
    def test_at_the_limit(weights):
        for _ in range(3):
            block(2)

    @limit(3 * U - 1)
    def test_one_byte_over():
        first = torch.empty(U, dtype=torch.uint8, device="cuda")
        torch.empty(2 * U, dtype=torch.uint8, device="cuda")  # gone before the line ends

    @limit("1 B")
    def test_own_failure():
        kept = block(20)
        assert not "wanted"

    @limit("4 MiB")
    def test_after_garbage():
        gc.collect()
        block(2)

    @limit("1 GB")
    def test_out_of_memory():
        held = block()
        torch.empty(2**40, device="cuda")

    def test_unmarked():
        block(5)

    @limit("0 B")
    def test_no_cuda():
        pass

    @limit("1 GB")
    def test_skipped():
        pytest.skip()

    @limit("plenty")
    def test_bad_size():
        pass

    @limit
    def test_no_size():
        pass

    @limit("1 GB")
    def test_caching_off():
        torch.cuda.init()
        torch.cuda.caching_allocator_enable(False)
        block()
        torch.cuda.caching_allocator_enable(True)

    @limit(size="1 MB")
    class TestClass(unittest.TestCase):
        def test_inherited(self):
            block()

        @limit("1 GB")
        def test_overridden(self):
            block()
"""


def run(folder, source, *options, before=(), env=None, status=1):
    """What was printed, and each test's failure or None."""
    write(folder / "test_it.py", source)
    arguments = [*before, *PYTEST, "--junitxml=out.xml", *options]
    result = python(*arguments, cwd=folder, env=ALONE | (env or {}), status=status)
    cases = ET.parse(folder / "out.xml").iter("testcase")
    return result.stdout, {case.get("name"): case.findtext("failure") for case in cases}


@pytest.fixture(scope="module", params=["plain", "recipe with xdist"])
def suite(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    if request.param == "plain":
        return run(folder, SUITE, "--memprof")
    recipe = ["-m", "line_memprof", "--dry-run", "--keep", "out.xml", "-l"]
    return run(folder, SUITE, "--memprof", "-p", "xdist.plugin", "-n", "2", before=recipe, env=without_dry_run())


def test_which_tests_fail(suite):
    passed = {name.removeprefix("test_") for name, failure in suite[1].items() if failure is None}
    assert passed == {"at_the_limit", "unmarked", "no_cuda", "skipped", "overridden"} and len(suite[1]) == 13


def test_a_failure_names_the_owners(suite):
    rows = suite[1]["test_one_byte_over"].splitlines()
    assert rows[0] == "CUDA memory on cuda:0 rose by 12.6 MB: 1 B over the limit of 12.6 MB."
    assert re.match(r" +8.4 MB  test_it.py:23  torch.empty\(2 \* U", rows[2])
    assert re.match(r" +4.2 MB  test_it.py:22  first = ", rows[3])
    assert rows[-1].startswith("DRY RUN") or not dry_run.is_active()


def test_other_failures_say_why(suite):
    failures = suite[1]
    assert "wanted" in failures["test_own_failure"] and "over the limit" not in failures["test_own_failure"]
    assert re.search(r"Held by:.*test_it.py:\d+ in \w+\s+held = block", failures["test_out_of_memory"], re.DOTALL)
    assert "rose by 8.4 MB" in failures["test_after_garbage"]
    assert "'plenty' is not a size" in failures["test_bad_size"] and "one size" in failures["test_no_size"]
    assert re.search("could not be checked.*caching was turned off", failures["test_caching_off"])


def test_the_listing(suite):
    listing = suite[0].partition("= CUDA memory =")[2].partition("\n=")[0]
    rises = {test: rise for rise, test in re.findall(r"^ *(unknown|\S+ \w+) .*::test_(\w+)", listing, re.MULTILINE)}
    assert list(rises.items())[:3] == [
        ("own_failure", "83.9 MB"),
        ("unmarked", "21.0 MB"),
        ("one_byte_over", "12.6 MB"),
    ]
    assert (rises["at_the_limit"], rises["no_cuda"], rises["caching_off"]) == ("8.4 MB", "0 B", "unknown")
    assert "skipped" not in rises and "test_it.py:23" in listing


FALLS_BACK = """
    import pytest, torch

    @pytest.mark.cuda_memory_limit("1 GB")
    def test_it():
        torch.zeros(1000, device="cuda" if torch.cuda.is_available() else "cpu")
"""


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        ({**without_dry_run(), "CUDA_VISIBLE_DEVICES": ""}, "memprof --dry-run -l -m pytest"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}, "remove backend:cudaMallocAsync"),
        ({"LINE_MEMPROF_CACHE": "empty", "CXX": "absent"}, "Memory was not measured"),
    ],
    ids=["no GPU", "cudaMallocAsync", "no compiler"],
)
def test_a_limit_never_passes_unmeasured(variables, remedy, tmp_path):
    if "CXX" in variables and shipped.index():
        pytest.skip("a wheel's prebuilt parts need no compiler")
    failure = run(tmp_path, FALLS_BACK, env=variables)[1]["test_it"]
    assert "could not be checked" in failure and remedy in failure


def test_unused_it_imports_and_prints_nothing(tmp_path):
    source = """
        import sys
        def test_it():
            loaded = {name for name in sys.modules if name.startswith(("line_memprof.", "torch"))}
            assert loaded == {"line_memprof.pytest_plugin"}
    """
    output, failures = run(tmp_path, source, env=without_dry_run() | {"PYTHONPATH": str(ROOT)}, status=0)
    assert failures == {"test_it": None} and "CUDA" not in output


def test_a_fixture_may_mock_torchs_functions(folder):
    suite = """
        from unittest import mock
        import pytest
        from blocks import *
        kept = block()
        @pytest.fixture
        def many_gpus():
            with mock.patch("torch.cuda.device_count", return_value=99), mock.patch("torch.cuda.memory_allocated"):
                yield
        @pytest.mark.cuda_memory_limit("1 GB")
        def test_it(many_gpus):
            torch.empty_like(kept)
    """
    assert "4.2 MB" in python(*PYTEST, "--memprof", write("test_mocks.py", suite), env=ALONE).stdout


def test_debian_12s_pytest_and_pluggy(folder):
    install = "-m", "pip", "install", "--quiet", "--retries=0", "--target", "old", "pytest==7.2.1", "pluggy==1.0.0"
    if python(*install, status=None).returncode:
        pytest.skip("they cannot be downloaded")
    suite = """
        import pytest
        from blocks import *
        def test_plain():
            assert pytest.__version__ == "7.2.1"
        @pytest.mark.cuda_memory_limit("1 MB")
        def test_over():
            block()
    """
    options = "--memprof", "--assert=plain", write("test_old.py", suite)
    output = python(*PYTEST, *options, env={**ALONE, "PYTHONPATH": "old"}, status=1).stdout
    assert "1 failed, 1 passed" in output and "over the limit of 1.0 MB" in output
