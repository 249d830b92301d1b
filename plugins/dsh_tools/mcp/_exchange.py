"""One request under way: its clock, and the person who can answer the server's questions about it."""

import math
from collections.abc import Callable, Mapping

import anyio

from dsh_approval.seam import Answerer
from dsh_llm.seam import Json

from ._forms import fill_in


class Exchange:
    """The request runs inside `scope`, which ends after *patience* seconds of silence, or *ceiling* in all."""

    def __init__(
        self,
        server: str,
        patience: float,
        ceiling: float,
        asker: str = "",
        answerer: Answerer | None = None,
    ) -> None:
        self.asker = asker
        """The id of the session that made the request."""
        self.mirrored: Mapping[str, object] = {}
        """The arguments that HTTP must repeat as headers."""
        self.report: Callable[[str], None] | None = None
        """Shows the user a line of progress."""
        self.patience = patience
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + patience)
        self._end = anyio.current_time() + max(patience, ceiling)
        self._progressed = False
        self._server = server
        self._answerer = answerer
        self._questions: list[anyio.CancelScope] = []

    @property
    def overran(self) -> bool:
        """Whether it was the ceiling that ended it, in spite of progress."""
        return self.scope.deadline == self._end and self._progressed

    def progressed(self, params: Json) -> None:
        self._progressed = True
        self._restart_clock()
        if self.report:
            amount = "/".join(str(params[key]) for key in ("progress", "total") if params.get(key) is not None)
            self.report(f"{params.get('message') or amount}\n")

    async def elicit(self, params: Json) -> Json:
        """Put the server's question to the user. The clock stands still meanwhile."""
        if self._answerer is None:
            return {"action": "cancel"}
        began = anyio.current_time()
        with anyio.CancelScope() as question:
            self._questions.append(question)
            self._restart_clock()
            try:
                return await fill_in(self._server, params, self._answerer)
            finally:
                self._questions.remove(question)
                self._end += anyio.current_time() - began
                self._restart_clock()
        return {"action": "cancel"}

    def close(self) -> None:
        """Withdraw any question that is still open."""
        for question in self._questions:
            question.cancel()

    def _restart_clock(self) -> None:
        self.scope.deadline = math.inf if self._questions else min(anyio.current_time() + self.patience, self._end)
