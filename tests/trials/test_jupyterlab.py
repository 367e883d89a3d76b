import runpy

from support import ROOT


def test_the_manuals_command(folder, tmp_path_factory):
    check_server = runpy.run_path(ROOT / "tests/dry_run/test_dry_run_jupyter.py")["check_server"]
    check_server(folder, tmp_path_factory.mktemp("jupyter"), "-m", "jupyterlab")
