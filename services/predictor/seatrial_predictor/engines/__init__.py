"""The engines that generate token ids: their interface, a client of vLLM, and the embedded engine."""
