"""The `seatrial` command, the one-machine stack and its installer."""
