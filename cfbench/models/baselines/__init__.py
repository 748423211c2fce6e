"""Baseline models, which use neither latent factors nor neighbours."""
