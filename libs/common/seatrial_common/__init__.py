"""What every service shares. Each folder imports only those that docs/architecture.md lists above it."""
