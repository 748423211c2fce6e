"""Planning and orchestration of experiments: the implementation of `run`, `tune` and `fit`."""
