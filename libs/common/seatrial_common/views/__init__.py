"""State that is read from the stream."""
