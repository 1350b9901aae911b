"""Parses the tool calls that a model writes, in the syntax of its own chat template."""
