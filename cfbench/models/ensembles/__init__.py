"""Models that are fitted on other models' predictions."""
