"""Top-k selection from scores, and maximum inner product search."""
