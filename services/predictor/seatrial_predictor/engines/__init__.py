"""What turns token ids into more token ids: one port, and an adapter each for vLLM and the embedded engine."""
