"""The HTTP API, the model mesh and the console. It holds no truth of its own."""
