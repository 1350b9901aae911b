"""The secret from which every model server's token is derived."""

import hmac
import secrets

from pydantic import Field

from seatrial_common.contract.base import Event


class TokenSeed(Event):
    """An installation's one random secret. It has a stream of its own, which only the services may read.

    No token is stored anywhere: a caller derives it, and a predictor is given only its digest.
    """

    SUBJECT = "seatrial.seed.server-tokens"
    STREAM = "SEED"

    seed: str = Field(default_factory=lambda: secrets.token_hex(32), repr=False)

    def token_for(self, server: str) -> str:
        """Derive the token of the server with that name. `redaction` knows a token by its prefix."""
        return "stp_" + hmac.new(self.seed.encode(), server.encode(), "sha256").hexdigest()

    def token_for_hosted(self, submission_id: str, run: int) -> str:
        """Derive the token with which stages call a hosted run at the gateway. No server's name has a slash."""
        return self.token_for(f"hosted/{submission_id}/{run}")
