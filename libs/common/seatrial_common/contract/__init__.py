"""The public contract: events, names, statuses and stored formats. Nothing here does I/O."""
