"""Readers for each input format, and detection of a file's dialect and columns."""
