"""Serves one submission over HTTP: formatting, sampling and best-of."""
