"""A dependency-injector container, mounted as a row."""

import pytest
from dependency_injector import containers, providers

from dsh_core import CompositionError
from tests.support.code import write


def container(log, asynchronous=False):
    def resource(name, *made_from):
        if name == "bad":
            raise OSError("no such database")
        log.append(f"open {name}")
        yield name
        log.append(f"close {name}")

    async def async_resource(name, *made_from):
        for value in resource(name):
            yield value

    kind = async_resource if asynchronous else resource

    class Shop(containers.DeclarativeContainer):
        config = providers.Configuration(default={"database": "db", "pool": "pool"})
        clock = providers.Dependency()
        currency = providers.Dependency(default="EUR")
        _pool = providers.Resource(kind, config.pool)
        database = providers.Resource(kind, config.database, _pool)
        till = providers.Singleton(dict, database=database, clock=clock, currency=currency)
        basket = providers.Factory(list)

    return Shop


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def shop(request, anyio_backend):
    log = []
    return container(log, request.param and anyio_backend == "asyncio"), log


async def test_dependencies_config_and_providers_become_injects_and_services(dsh, shop):
    with pytest.raises(CompositionError, match="needs the service 'clock'"):
        await dsh.mount(shop[0])
    await dsh.fake("clock", len)
    await dsh.mount(shop[0], {"database": "mine"})
    assert dsh["till"] == {"database": "mine", "clock": len, "currency": "EUR"}
    assert dsh["basket"]() is not dsh["basket"]()
    assert dsh.tree.rows()[-1].provides == ("database", "till", "basket")
    await dsh.fake("currency", "NOK")
    assert dsh["till"]["currency"] == "NOK"


async def test_each_generation_has_its_own_container_until_it_drains(dsh, shop):
    cls, log = shop
    await dsh.fake("clock", len)
    row = await dsh.mount(cls)
    with dsh.lease() as old:
        await dsh.reload(row, {"database": "db2", "pool": "pool2"})
        assert (old["till"]["database"], dsh["till"]["database"]) == ("db", "db2")
        assert log == ["open pool", "open db", "open pool2", "open db2"]
    await dsh.tree.drained()
    await dsh.reload()
    assert log[4:] == ["close db", "close pool"]


async def test_a_failed_start_closes_what_it_opened(dsh, shop):
    cls, log = shop
    await dsh.fake("clock", len)
    with pytest.raises(CompositionError, match="no such database"):
        await dsh.mount(cls, {"database": "bad"})
    assert log == ["open pool", "close pool"]


async def test_a_container_in_a_file_reloads_only_when_edited_and_wires_nothing(dsh, tmp_path):
    source = """
        from dependency_injector import containers, providers
        class App(containers.DeclarativeContainer):
            wiring_config = containers.WiringConfiguration(modules=["not_there"])
            numbers = providers.Singleton(list, [{}])
    """
    write(tmp_path, {"app.py": source.format(1)})
    await dsh.mount(str(tmp_path / "app.py"))
    first = dsh["numbers"]
    await dsh.reload()
    assert dsh["numbers"] is first
    write(tmp_path, {"app.py": source.format(2)})
    await dsh.reload()
    assert (first, dsh["numbers"]) == ([1], [2])
