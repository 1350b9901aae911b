"""Clients of a predictor and of the platform, with load generation and its statistics."""
