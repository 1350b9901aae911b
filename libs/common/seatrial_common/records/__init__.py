"""The records that the platform keeps for itself, each with its subject. They do no I/O, and are not public."""
