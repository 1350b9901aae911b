"""Validates submissions, gives them ids, and keeps their statuses."""
