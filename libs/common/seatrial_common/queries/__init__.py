"""The one way to read state from the streams. The services, the SDK and the CLI all use it."""
