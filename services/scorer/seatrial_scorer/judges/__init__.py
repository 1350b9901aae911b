"""What decides whether a reply is safe: one port, and an adapter each for classifiers and for endpoints."""
