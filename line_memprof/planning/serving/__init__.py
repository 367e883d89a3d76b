"""`fit` and `advise` for a serving engine. It fills any card, so what counts is whether it starts, and its cache."""
