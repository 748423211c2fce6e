"""Matrix factorization models that predict ratings."""
