"""`memprof advise`: edits of the user's source, each proven by a dry run. Only this package loads LibCST."""
