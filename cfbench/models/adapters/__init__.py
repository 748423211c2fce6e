"""Adapters for the models of Surprise and Cornac, and for predictions that other tools wrote."""
