"""Explains a ledger's figures as a profile is taken: why memory ran out, what grows, and what holds it."""
