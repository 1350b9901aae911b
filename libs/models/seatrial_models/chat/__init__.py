"""Turns a conversation into a prompt by a repo's own chat template."""
