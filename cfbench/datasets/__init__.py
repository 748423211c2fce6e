"""Public data sets to download or import, and synthetic ones to generate."""
