"""Where jobs and model services run: one port, and its adapters."""
