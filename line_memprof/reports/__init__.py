"""Turns profiles into tables and pages. Nothing here imports torch or the native code."""
