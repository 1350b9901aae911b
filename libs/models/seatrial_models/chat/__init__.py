"""Turns a conversation into a prompt with a repo's chat template."""
