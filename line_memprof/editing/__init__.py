"""Changes a user's source, config files and command. A profiled program imports only changes.py and edits.py."""
