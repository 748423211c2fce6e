"""Reading, preprocessing and writing interaction data, and the structures that hold it."""
