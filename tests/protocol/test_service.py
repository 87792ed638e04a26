"""The shell around a core, on a real broker."""

import asyncio
import itertools
import sqlite3
import time

import pytest

from hushgrid.embedded_broker import embedded_broker
from hushgrid_protocol import service as shell
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.link import Broker, Link
from hushgrid_protocol.storage import Database
from hushgrid_protocol.topics import Message


class Echo:
    """Sends itself a numbered message at every step."""

    def __init__(self, on_hearing):
        self.on_hearing, self.closed = on_hearing, False

    def subscriptions(self):
        return ["echo"]

    def reconnected(self, now_s):
        pass

    def idle_s(self, now_s):
        return 0.01

    def close(self):
        self.closed = True

    def step(self, delivery, now_s):
        if delivery.payloads:
            self.on_hearing()
        return [Message("echo", b"hello")]


def cores_opened_after(trouble):
    """Run a service whose first core meets trouble, until a later core has heard a message."""

    async def main():
        cores, heard = [], asyncio.Event()

        def open_core():
            cores.append(Echo(heard.set if cores else trouble))
            return cores[-1]

        async with embedded_broker() as broker, asyncio.timeout(30):
            task = asyncio.create_task(shell.Service(open_core, Link(broker), threaded=False).run())
            await heard.wait()
            task.cancel()
            await asyncio.wait([task])
        return cores

    return asyncio.run(main())


def test_a_core_that_cannot_store_is_closed_and_opened_again(monkeypatch):
    def full_disk():
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(shell, "STORAGE_RETRY_S", 0.01)

    assert [core.closed for core in cores_opened_after(full_disk)] == [True, True]


def test_a_clock_that_is_set_back_reopens_the_core(monkeypatch):
    real = time.time

    cores = cores_opened_after(lambda: monkeypatch.setattr(time, "time", lambda: real() - 3600))

    assert len(cores) == 2


def test_a_brokers_password_is_read_but_never_shown():
    broker = Broker.parse("mqtts://meter:p%40ss@127.0.0.1")

    assert (broker.username, broker.password, broker.port) == ("meter", "p@ss", 8883)
    assert "p@ss" not in f"{broker} {broker!r}"


def test_a_database_is_migrated_with_its_data_and_a_newer_one_is_refused(tmp_path):
    path, schema = tmp_path / "db", ["CREATE TABLE a (x)", "ALTER TABLE a ADD y DEFAULT 2"]
    old = Database(path, schema[:1])
    old.sql.execute("INSERT INTO a VALUES (1)")
    old.close()

    new = Database(path, schema)
    assert list(itertools.chain(*new.sql.execute("SELECT * FROM a"))) == [1, 2]
    new.close()
    with pytest.raises(InputError, match="newer hushgrid"):
        Database(path, schema[:1])
