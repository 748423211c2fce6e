"""Scorers, which turn a fitted model into validated predictions and recommendations."""
