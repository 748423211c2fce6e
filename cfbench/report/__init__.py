"""Tables, plots and documents, built from results directories without refitting a model."""
