"""Clients of predictors and OpenAI-compatible servers, with load generation and its statistics."""
