"""The parts that depend on torch's or CUDA's release, and so are not built with the package."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, beside it in a checkout.
SOURCE_FOLDER = PACKAGE / "csrc" if (PACKAGE / "csrc").is_dir() else PACKAGE.parent / "csrc"


@dataclass(frozen=True)
class Library:
    title: str
    filename: str
    patterns: tuple[str, ...]  # of its sources, which are all in one folder of csrc/
    torch_libraries: tuple[str, ...] = ()
    flags: tuple[str, ...] = ("-O2",)

    @property
    def sources(self) -> list[Path]:
        return sorted(source for pattern in self.patterns for source in SOURCE_FOLDER.glob(pattern))

    @property
    def source_bytes(self) -> bytes:
        """With the headers, which a source includes from its own folder and from those above it."""
        folders = {
            folder for source in self.sources for folder in source.parents if folder.is_relative_to(SOURCE_FOLDER)
        }
        files = {*self.sources, *(header for folder in folders for header in folder.glob("*.h"))}
        return b"".join(file.read_bytes() for file in sorted(files))


ALLOCATOR_PROBE = Library(
    "the allocator probe", "allocator_probe.so", ("probe/allocator_probe.cpp",), ("c10", "c10_cuda", "torch_cpu")
)
OPERATOR_PROBE = Library(
    "the operator probe",
    "operator_probe.so",
    ("probe/operator_probe.cpp",),
    ("c10", "torch_cpu"),
    ("-O2", "-fno-access-control"),
)
SMALL_OPS = Library(
    "the dry run's operators",
    "small_ops.so",
    ("dry_run/operators/*.cpp",),
    ("c10", "torch_cpu"),
    ("-O1", "-fno-access-control"),
)
RUNTIME = Library(
    "the dry run's CUDA runtime",
    "libcuda.so.1",
    ("dry_run/*.cpp", "dry_run/guard/*.cpp"),
    flags=("-O1", "-foptimize-sibling-calls", "-Wl,-soname,libcuda.so.1"),
)
ALL = (OPERATOR_PROBE, SMALL_OPS, ALLOCATOR_PROBE, RUNTIME)  # the slowest files first
