"""Removes content from wherever Seatrial keeps it, when it expires or its user is erased."""
