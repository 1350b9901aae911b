"""The changes that a client can ask for on the bus. The gateway and the SDK both make them through this package."""
