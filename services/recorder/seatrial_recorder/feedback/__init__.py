"""Moves users' text from the feedback stream to the request log."""
