"""The subject wildcards under which the private records are stored. Each belongs to one stream."""

INDEX = "seatrial.index.>"
CONTROL = "seatrial.control.>"
ATTEMPTS = "seatrial.attempts.>"
SAVED = "seatrial.saved.>"
TRANSIT = "seatrial.transit.>"
