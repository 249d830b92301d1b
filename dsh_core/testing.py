"""The pytest fixture `dsh`, for plugin authors. Installing dsh registers it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._bench import Bench

__all__ = ["Bench", "dsh"]


@pytest.fixture
async def dsh(anyio_backend: object, request: pytest.FixtureRequest) -> AsyncIterator[Bench]:
    """An empty running tree to mount plugins in. Whatever they leak fails the test as it ends."""
    from ._bench import Bench

    async with Bench._open(request.path.parent) as bench:
        yield bench
    if bench._leaks:
        pytest.fail("\n".join(["The plugins under test did not clean up:", *bench._leaks]), pytrace=False)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Every pytest run imports this module, and only those that use the kernel should pay for it."""
        if name != "Bench":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._bench import Bench

        return Bench
