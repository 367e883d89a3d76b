"""A profile as plain data, and its file. Nothing here imports torch or the native code."""
