"""Streams an artifact to its destination."""
