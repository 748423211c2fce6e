"""cfbench against its peers, timed in one run. Start with `python -m benchmarks --help`."""
