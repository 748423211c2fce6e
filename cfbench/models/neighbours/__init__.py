"""Neighbourhood models, which predict ratings from similar users or items."""
