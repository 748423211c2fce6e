"""Serving predictions and recommendations from a fitted model, by id."""
