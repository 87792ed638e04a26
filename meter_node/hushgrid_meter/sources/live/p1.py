"""DSMR P1 telegrams from a serial port, or from a TCP bridge such as ser2net."""

import itertools
import os
import socket
import termios
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Self
from zoneinfo import ZoneInfo

import serial

from hushgrid_meter.sources.live.feed import Feed
from hushgrid_meter.sources.live.timekeeper import Timekeeper
from hushgrid_meter.sources.telegrams import TelegramReader
from hushgrid_protocol.backoff import backoff_s

_CHUNK_BYTES = 4096
_GATHER_S = 0.5
_DEAD_CONNECTION_S = 60
_SEVEN_BIT_BAUD = 9600  # DSMR 2 and 3 send 7E1; later meters send 8N1.

Stream = Callable[[], Iterator[bytes]]


def serial_stream(device: str, baud: int) -> Stream:
    def chunks() -> Iterator[bytes]:
        bits, parity = (7, "E") if baud == _SEVEN_BIT_BAUD else (8, "N")
        try:
            port = serial.Serial(device, baud, bits, parity, timeout=_GATHER_S, exclusive=True)
        except (termios.error, ValueError):
            raise OSError(f"the port does not take {baud} baud, {bits}{parity}1") from None
        with port:
            while True:
                yield port.read(_CHUNK_BYTES)

    return chunks


def tcp_stream(host: str, port: int) -> Stream:
    def chunks() -> Iterator[bytes]:
        with closing(socket.create_connection((host, port), _DEAD_CONNECTION_S)) as connection:
            while chunk := connection.recv(_CHUNK_BYTES):
                yield chunk
        raise ConnectionError("the connection was closed")

    return chunks


class P1Feed(Feed):
    """Opens its stream again whenever it fails, as when a cable is pulled out and put back."""

    def __init__(self, name: str, stream: Stream, zone: ZoneInfo, timekeeper: Timekeeper) -> None:
        super().__init__(name, timekeeper)
        self._stream = stream
        self._reader = TelegramReader(zone)
        self._stopping = threading.Event()
        self.counts = self._reader.counts

    def __enter__(self) -> Self:
        threading.Thread(target=self._listen, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def _listen(self) -> None:
        for failures in itertools.count():
            try:
                for chunk in self._stream():
                    if self._stopping.is_set():
                        return
                    for sample in self._reader.feed(chunk, now_s=0):
                        self._hear(sample)
            except OSError as error:
                known = error.errno and error.errno > 0
                self._fail(f"{os.strerror(error.errno or 0) if known else error}; retrying")
            if self._stopping.wait(backoff_s(0.25, failures)):
                return
