"""Names that must be unique and need not be secret."""

import random

# Its own, since a stage's code may seed the module's. A run needs twenty, and the system's costs a call for each.
_source = random.Random()


def unique_token() -> str:
    return _source.randbytes(16).hex()
