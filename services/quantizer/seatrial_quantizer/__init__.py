"""Turns a Hub repo or a folder into a compressed-tensors artifact."""
