"""Scores how family-friendly the replies of a deployed model are."""

import seatrial_common  # noqa: F401 - makes the names of earlier releases importable
