"""Runs a team's own evaluation suites against a model: as a stage, and for `seatrial evaluate`."""
