"""Many submissions on one server."""
