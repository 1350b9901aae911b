"""Events, names, statuses and stored formats. Nothing here does I/O."""
