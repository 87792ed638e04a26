"""An aiomqtt client that reads and writes QoS 0 messages in bulk.

aiomqtt still connects, logs in, subscribes and pings. But paho, beneath it, spends four system
calls and several objects on each message, which is more than opening and summing a frame costs.
So PUBLISH packets (MQTT 3.1.1, section 3.3) are sifted out of the stream before paho sees them,
and are written many to a call. This is the only module that reaches into either library.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import aiomqtt

from hushgrid_protocol.frames import MAX_MESSAGE_BYTES
from hushgrid_protocol.topics import Message

_PUBLISH = 0x30  # At QoS 0. The lowest bit marks a retained message.
_LONGEST_LENGTH_BYTES = 4
_MAX_PACKET_BYTES = MAX_MESSAGE_BYTES + (1 << 17)  # Leaves room for the longest topic.
_READ_BYTES = 1 << 18

Receiver = Callable[[list[bytes], int], None]
"""Takes payloads, and the count of messages that were too large to keep."""


def encode_publishes(messages: Iterable[Message]) -> bytes:
    parts: list[bytes] = []
    head, shape = b"", None
    for topic, payload in messages:
        if shape != (shape := (topic, len(payload))):
            name = topic.encode()
            rest, start = 2 + len(name) + len(payload), bytearray([_PUBLISH])
            while rest > 127:
                start.append(rest & 127 | 128)
                rest >>= 7
            head = bytes([*start, rest]) + len(name).to_bytes(2) + name
        parts += head, payload
    return b"".join(parts)


class Sieve:
    """Splits the stream from a broker. An oversized packet is skipped without being kept."""

    def __init__(self) -> None:
        self._partial = b""
        self._skip = 0

    def sift(self, more: bytes) -> tuple[list[bytes], int, list[bytes]]:
        """Return the QoS 0 payloads, the count of oversized messages, and all other packets."""
        data, at = self._partial + more, self._skip
        payloads, oversized, others, size = [], 0, [], len(data)
        while at + 1 < size:
            body, length, shift = at + 2, data[at + 1] & 127, 7
            while data[body - 1] > 127 and body < size:
                if body - at > _LONGEST_LENGTH_BYTES:
                    raise ConnectionError("the broker sent a malformed packet")
                length |= (data[body] & 127) << shift
                body, shift = body + 1, shift + 7
            end = body + length
            if data[body - 1] > 127 or (end > size and length <= _MAX_PACKET_BYTES):
                break
            if length > _MAX_PACKET_BYTES:
                oversized += 1
            elif data[at] & 0xFE != _PUBLISH or length < 2:
                others.append(data[at:end])
            elif end - (start := body + 2 + (data[body] << 8 | data[body + 1])) > MAX_MESSAGE_BYTES:
                oversized += 1
            else:
                payloads.append(data[start:end])
            at = end
        self._partial, self._skip = data[at:], max(0, at - size)
        return payloads, oversized, others


class BulkClient(aiomqtt.Client):
    """Every message goes to `receive`, and none to `messages`. Use it for one connection."""

    def __init__(self, receive: Receiver, host: str, port: int, **options: Any) -> None:
        class Inbox(asyncio.Queue[aiomqtt.Message]):
            def put_nowait(self, item: aiomqtt.Message) -> None:  # From a broker that raises QoS.
                fits = len(item.payload) <= MAX_MESSAGE_BYTES
                receive([item.payload] if fits else [], not fits)

        super().__init__(host, port, queue_type=Inbox, **options)
        self._receive = receive
        self._sieve = Sieve()
        self._for_paho = bytearray()
        self._read_socket = self._client._sock_recv
        self._client._sock_recv = self._read_for_paho  # type: ignore[method-assign]

    def _read_for_paho(self, bufsize: int) -> bytes:
        if not self._for_paho:
            if not (data := self._read_socket(_READ_BYTES)):
                return b""
            payloads, oversized, others = self._sieve.sift(data)
            self._receive(payloads, oversized)
            if not others:
                raise BlockingIOError
            self._for_paho += b"".join(others)
            for _ in others[1:]:  # paho reads one packet each time that the socket wakes it.
                self._loop.call_soon(self._client.loop_read)
        part = bytes(self._for_paho[:bufsize])
        del self._for_paho[:bufsize]
        return part

    @property
    def congested(self) -> bool:
        """Whether the socket has yet to take something that was written."""
        return self._client.want_write()

    def write(self, messages: Iterable[Message]) -> None:
        """Publish at QoS 0. paho keeps what the socket does not take, and notices any failure."""
        rest = memoryview(encode_publishes(messages))
        if not self.congested:
            with contextlib.suppress(OSError):
                rest = rest[self._client._sock_send(rest) :]  # type: ignore[arg-type]
        if rest:
            self._client._packet_queue(0, rest, 0, 0)  # type: ignore[arg-type]
