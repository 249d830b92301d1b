"""The fixture's helpers from other packages."""

import pytest

from dsh_core import plugin
from dsh_tools.seam import add_tool


@pytest.fixture
def anyio_backend():
    return "asyncio"


@plugin
def counting(ctx):
    async def count(name: str, times: int = 1) -> str:
        """Count the letters of a name."""
        return str(len(name) * times)

    add_tool(ctx, count)


async def test_a_tool_is_called_as_a_model_would_call_it(dsh):
    await dsh.mount(counting)
    assert (await dsh.call_tool("count", {"name": "Ada"})).text == "3"
    assert (await dsh.call_tool("count", name="Ada", times=2)).text == "6"
    for name, arguments, cause in [("count", {"name": 1}, "name"), ("cuont", {}, "no tool 'cuont'")]:
        result = await dsh.call_tool(name, arguments)
        assert result.is_error and cause in result.text


async def test_the_tests_own_rules_apply(dsh):
    await dsh.mount(counting)
    await dsh.mount("user-approval", {"ask": ["count"]}, id="approval")
    assert not (await dsh.call_tool("count", name="Ada")).is_error
    await dsh.reload("approval", {"deny": ["count"]})
    assert (await dsh.call_tool("count", name="Ada")).is_error


async def test_a_helper_that_nobody_offers_is_an_attribute_error(dsh):
    with pytest.raises(AttributeError, match="no 'call_toll'"):
        await dsh.call_toll("count")
