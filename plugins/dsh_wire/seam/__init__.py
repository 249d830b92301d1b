"""The wire seam: one HTTP set-up, one reader of server-sent events, and one JSON-RPC core."""

from ._errors import WireError
from ._http import Http
from ._response import Response

# isort: split
# These are shared among dsh's own packages. They are not public, and may change.
from ._events import EventReader as EventReader
from ._json import decode_json as decode_json
from ._json import encode_json as encode_json
from ._rpc import RpcError as RpcError
from ._rpc import RpcPeer as RpcPeer

__all__ = ["Http", "Response", "WireError"]
