"""The wire seam: one HTTP set-up, one reader of server-sent events, and one JSON-RPC core."""

from ._errors import WireError
from ._events import EventReader
from ._http import Http
from ._json import decode_json, encode_json
from ._response import Response
from ._rpc import RpcError, RpcPeer

__all__ = ["EventReader", "Http", "Response", "RpcError", "RpcPeer", "WireError", "decode_json", "encode_json"]
