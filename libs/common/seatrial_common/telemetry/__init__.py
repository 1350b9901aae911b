"""Logs, metrics and traces, with secrets kept out of them."""
