"""Moves aliases: it answers requests to promote and roll back, checks the gates, and runs canaries."""
