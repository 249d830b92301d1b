"""The adapter and the suite that docs/models.md shows, as a third party would run them."""

import re

import pytest

from dsh_core import plugin
from dsh_llm.seam import STREAM, TextDelta
from tests.support.parts import ROOT

FILES = dict(re.findall(r'```python title="(.*?)"\n(.*?)```', (ROOT / "docs/models.md").read_text(), re.S))
exec(FILES["test_acme.py"], documented := {})
TestAcme = documented["TestAcme"]


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "acme_llm.py").write_text(FILES["acme_llm.py"])
    monkeypatch.syspath_prepend(tmp_path)


async def test_the_suite_catches_a_stream_that_is_split_at_the_wrong_line_ends():
    async def lossy(call, next):
        async for chunk in next():
            yield TextDelta(chunk.index, chunk.text.splitlines()[0]) if isinstance(chunk, TextDelta) else chunk

    class Broken(TestAcme):
        def rows(self, url):
            return [*super().rows(url), {"id": "lossy", "name": plugin(lambda ctx: ctx.on(STREAM, lossy))}]

    with pytest.raises(AssertionError):
        await Broken().test_text_and_usage_arrive_however_the_bytes_are_cut()
