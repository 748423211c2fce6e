"""Text escaping, tables and terminal output."""
