from dataclasses import dataclass
from typing import Annotated

from penstock_sdk import Continue, Failure, Handler, Verdict


@dataclass
class Plugin(Handler):
    """Keeps records with a known fault as dead letters."""

    code: Annotated[str, "Records that fail with this code become dead letters."]

    # Lets many failures be decided at once. Remove it if `handle` comes to remember or do anything.
    stateless = True

    def handle(self, failure: Failure) -> Verdict | None:
        if failure.error.code == self.code:
            return Continue("a known fault")
        # The next handler decides.
        return None
