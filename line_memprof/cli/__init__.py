"""The `memprof` command."""
