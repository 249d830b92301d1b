"""What the server and its routes agree on. An edit to a seam is taken by a new process."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from dsh_core import Point

ROUTES = Point[Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]]("routes")
"""A handler for each path."""
HANDLER = "http-handler"
"""The service that answers a request, given the generation to answer it from."""
