"""An ordinary dependency-injector container. It knows nothing of dsh."""

import sqlite3

from dependency_injector import containers, providers


async def connect(database):
    connection = sqlite3.connect(database)
    connection.execute("create table if not exists notes (day text, text text)")
    print("database opened")
    try:
        yield connection
    finally:
        connection.close()
        print("database closed")


class Notebook:
    def __init__(self, connection, today):
        self._connection = connection
        self._today = today

    def add(self, text):
        with self._connection:
            self._connection.execute("insert into notes values (?, ?)", (self._today().isoformat(), text))

    def read(self):
        return self._connection.execute("select day, text from notes").fetchall()


class Notes(containers.DeclarativeContainer):
    config = providers.Configuration()  # filled from the row's config
    clock = providers.Dependency()  # injected: another row provides it
    _connection = providers.Resource(connect, config.database)  # private, and open for the life of the instance
    notebook = providers.Singleton(Notebook, _connection, clock)  # a service
