"""The one error of HTTP and of event streams."""

from typing import Literal

Kind = Literal["invalid", "forbidden", "unreachable", "certificate", "redirect", "timeout", "broken", "malformed"]


class WireError(Exception):
    """An exchange failed. The text is a sentence that names no header, password or query, so it is safe to show.

    With the kinds `invalid`, `forbidden`, `unreachable` and `certificate`, the server never got the request.
    """

    def __init__(self, kind: Kind, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        """That of the redirect which was not followed."""
