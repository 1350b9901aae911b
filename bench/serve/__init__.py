"""`make bench-serve`."""
