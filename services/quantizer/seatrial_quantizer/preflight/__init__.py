"""Learns all that a repo shows without its weights, and refuses what cannot work."""
