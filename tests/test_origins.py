from line_memprof import origins


def test_packages_that_pip_put_beside_the_users_files(tmp_path):
    (tmp_path / "vendored-1.0.dist-info").mkdir()
    (tmp_path / "vendored-1.0.dist-info/RECORD").write_text("vendored/layers/dense.py,sha256=x,9\nsingle.py,,\n")
    names = "vendored/layers/dense.py", "single.py", "train.py", "vendored/mine.py"
    assert [name for name in names if origins.is_users(str(tmp_path / name))] == ["train.py", "vendored/mine.py"]
