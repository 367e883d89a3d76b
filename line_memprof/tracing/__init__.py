"""Watches a running program, and turns the ledger's figures into a Profile."""
