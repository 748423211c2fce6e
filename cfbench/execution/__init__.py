"""Tasks, their evaluation and checkpoints, and the executors that run them."""
