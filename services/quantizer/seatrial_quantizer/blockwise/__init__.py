"""Runs a model with one block in memory at a time, to calibrate it or to measure its fidelity."""
