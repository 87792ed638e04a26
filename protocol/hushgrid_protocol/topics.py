"""MQTT topics. They hold only numbers, never a user's text."""

from typing import NamedTuple


class Message(NamedTuple):
    topic: str
    payload: bytes


class Topics:
    def __init__(self, deployment_id: bytes) -> None:
        self._root = f"hushgrid/{deployment_id.hex()}"
        self.bulletins = f"{self._root}/bulletins"  # aggregator → operator
        self.notices = f"{self._root}/notices"  # operator → meters
        self.requests = f"{self._root}/requests"  # meters → operator
        self.clock = f"{self._root}/clock"  # the leading fleet → everyone
        self.progress = f"{self._root}/progress"  # other meters → the leading fleet
        self.all_acks = f"{self._root}/acks/+"

    def frames(self, shard: int) -> str:
        return f"{self._root}/frames/{shard}"

    def acks(self, group: int) -> str:
        return f"{self._root}/acks/{group}"

    def receipts(self, shard: int) -> str:
        return f"{self._root}/receipts/{shard}"
