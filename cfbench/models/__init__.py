"""The model interface and the registry, with a subpackage for each family of models."""
