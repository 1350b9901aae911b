"""Programs for those who work on Seatrial. They are not part of the distribution."""
