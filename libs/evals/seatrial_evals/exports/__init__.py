"""Turns recorded traffic into training data or an evaluation suite. Nothing here does I/O."""
