"""Serving engines, which size a cache to fill the card. All that is particular to one is in its own module here."""
