"""Import of plug-in modules, and hashes of their source code."""
