"""A one-way switch."""

import anyio


class Flag:
    """False until it is set, then true for good. It can be made outside an event loop."""

    __slots__ = ("_event", "_set")

    def __init__(self) -> None:
        self._set = False
        self._event: anyio.Event | None = None

    def __bool__(self) -> bool:
        return self._set

    def set(self) -> None:
        """Make it true for good. Call this on the event loop's thread."""
        self._set = True
        if self._event:
            self._event.set()

    async def wait(self) -> None:
        """Return once the flag is set."""
        if not self._set:
            self._event = self._event or anyio.Event()
            await self._event.wait()
