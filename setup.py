"""Builds the tracer and the ledger, which depend on Python alone. pyproject.toml has the rest."""

import os
import shlex
import sys
import sysconfig
from glob import glob

from Cython.Build import cythonize
from setuptools import Distribution, Extension, setup

if sys.platform != "linux" or sys.implementation.name != "cpython":
    sys.exit("line_memprof runs on CPython for Linux only. On Windows, install it inside WSL 2.")
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit("line_memprof relies on the GIL. Install it under a Python that is not a free-threaded build.")
if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
    sys.exit("line_memprof needs Python's headers. Install them, for example with `apt install python3-dev`.")

WARNINGS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers"]  # reports are often filled in part on purpose
# setuptools puts CXXFLAGS first, where ours would override them.
optimizing = ["-O2", "-flto=auto", *shlex.split(os.environ.get("CXXFLAGS", ""))]
tracer = Extension(
    "line_memprof.tracing._tracer",
    sources=["line_memprof/tracing/_tracer.pyx", *sorted(glob("csrc/ledger/*.cpp"))],
    depends=sorted(glob("csrc/**/*.h", recursive=True)),
    include_dirs=["csrc"],
    language="c++",
    libraries=["dl"],
    extra_compile_args=["-std=c++17", "-g0", *WARNINGS, "-fvisibility=hidden", "-fno-plt", *optimizing],
    extra_link_args=optimizing,
)
signals = Extension(
    "line_memprof.session._signals",
    ["line_memprof/session/_signals.pyx"],
    depends=["csrc/session/signals.h"],
    include_dirs=["csrc"],
    libraries=["rt", "pthread"],
)


class InstallStartupFile(Distribution().get_command_class("install_data")):
    """Python reads a .pth file only from the folder that holds the packages."""

    def finalize_options(self):
        self.set_undefined_options("install", ("install_lib", "install_dir"))
        super().finalize_options()


class WithEditableData(Distribution):
    def has_data(self):
        """An editable install asks by this name, and otherwise leaves the file out."""
        return True


setup(
    ext_modules=cythonize([tracer, signals], build_dir="build/cython"),
    data_files=[("", ["line_memprof_record.pth"])],
    cmdclass={"install_data": InstallStartupFile},
    distclass=WithEditableData,
)
