"""Starts the service of each run, keeps it alive, and removes it."""
