"""Inexpensive models whose outputs are pooled with those of a network."""
