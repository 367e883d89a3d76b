"""Rewrites a user's source. A profiled program imports only changes.py and edits.py, since the rest needs libcst."""
