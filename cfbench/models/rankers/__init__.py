"""Top-k recommenders, which score items for a history and do not predict ratings."""
