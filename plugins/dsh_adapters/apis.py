"""What a route asks of a wire protocol, and the protocols by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from .decoding import Decoder
from .wire import Call, Obj


class WireProtocol(Protocol):
    KEY_HEADER: str
    HEADERS: dict[str, str]
    MODELS_PATH: str
    """Where the endpoint lists its models, below the base URL. Empty if it does not."""

    @property
    def Reader(self) -> Callable[[], Decoder]: ...
    def path(self, call: Call) -> str: ...
    def body(self, call: Call) -> Obj: ...


def protocol(api: str) -> WireProtocol:
    """Import the protocol called *api*, and no other."""
    module: WireProtocol
    if api == "anthropic-messages":
        from .protocols import anthropic as module
    elif api == "openai-responses":
        from .protocols import responses as module
    elif api == "google-generative-ai":
        from .protocols import google as module
    elif api == "bedrock-converse-stream":
        from .protocols import bedrock as module
    else:
        from .protocols import completions as module
    return module
