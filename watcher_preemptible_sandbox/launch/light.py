"""Make SQLite and the in-memory transport fit for services that work in many threads."""

import threading
import time
import types
from typing import Any

import sqlalchemy
from oslo_messaging._drivers import impl_fake


def adapt() -> None:
    sqlalchemy.event.listen(sqlalchemy.Engine, "begin", _begin_at_first_write)
    _pool_connections()
    _wake_listeners_on_delivery()


def _begin_at_first_write(connection: Any) -> None:
    """SQLite refuses a write in a transaction that began as a read, if another came between."""
    connection.info["in_transaction"] = True  # Keeps oslo.db from sending its own BEGIN.
    connection.connection.dbapi_connection.isolation_level = "IMMEDIATE"


def _pool_connections() -> None:
    """oslo.db opens an SQLite file anew for each transaction, and each time its schema is read."""
    create_engine = sqlalchemy.create_engine

    def create_pooled_engine(url: Any, **options: Any) -> Any:
        pool = {"poolclass": sqlalchemy.QueuePool, "pool_size": 20, "max_overflow": -1}
        # A connection to a file is never lost, and the cache should hold all of Nova's queries.
        thrift = {"pool_pre_ping": False, "query_cache_size": 5000}
        return create_engine(url, **options | pool | thrift)

    vars(sqlalchemy)["create_engine"] = create_pooled_engine


def _wake_listeners_on_delivery() -> None:
    """Listeners poll twenty times a second, which costs CPU when idle and time when busy."""
    bells: dict[int, threading.Event] = {}
    deliver = impl_fake.FakeExchange.deliver_message

    def deliver_and_ring(*arguments: Any, **keywords: Any) -> None:
        deliver(*arguments, **keywords)
        for bell in list(bells.values()):
            bell.set()

    def sleep_until_rung(_seconds: float) -> None:
        if bell := bells.get(threading.get_ident()):
            bell.wait(5)
            bell.clear()
        else:
            bells[threading.get_ident()] = threading.Event()

    clock = types.SimpleNamespace(time=time.time, sleep=sleep_until_rung)
    impl_fake.time = clock
    impl_fake.FakeExchange.deliver_message = deliver_and_ring
