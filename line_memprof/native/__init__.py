"""Builds, on first use, the native parts that depend on the installed torch."""
