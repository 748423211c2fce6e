"""Atomic file writes, array archives and conversions to and from Arrow."""
