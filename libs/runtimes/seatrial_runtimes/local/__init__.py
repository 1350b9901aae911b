"""Jobs and model services as supervised processes on this machine."""
