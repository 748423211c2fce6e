"""The `auto` model, which stacks residual models on bayesian-mf."""
