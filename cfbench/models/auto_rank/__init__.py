"""The `auto-rank` model: member selection, candidate generation and reranking."""
