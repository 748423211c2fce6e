"""The saved-model file format and its migrations."""
