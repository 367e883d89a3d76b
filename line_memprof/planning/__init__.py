"""Answers "what fits?" and "what would make it fit?" by running dry runs and reading their profiles."""
