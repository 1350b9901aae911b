"""Faults at random, and a checker of what must hold afterwards. `make chaos` runs it at length."""
