"""The results directory: its schema, reader, writer and migrations."""
