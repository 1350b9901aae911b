"""Checks a repo before its weights are downloaded, refuses what cannot work, and plans the quantization."""
