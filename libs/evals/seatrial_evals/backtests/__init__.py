"""Replays an alias's recorded requests on candidates, and compares their replies with the recorded ones."""
