"""Writes the request log to the bucket, and is the only service that changes it."""
