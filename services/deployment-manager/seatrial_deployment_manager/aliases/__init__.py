"""Aliases: who moves them, and how a canary is judged."""
