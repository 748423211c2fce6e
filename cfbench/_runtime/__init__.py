"""Threads, resource limits, progress reporting, timing and caching."""
