"""Search spaces and samplers for hyperparameter search."""
