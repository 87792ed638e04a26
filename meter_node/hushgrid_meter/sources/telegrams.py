"""DSMR P1 bytes to register samples."""

import re
from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from dsmr_parser import obis_references as obis
from dsmr_parser.exceptions import InvalidChecksumError, ParseError
from dsmr_parser.parsers import CosemParser, TelegramParser, ValueParser

from hushgrid_meter.sources.cumulative import Sample
from hushgrid_protocol.units import HOUR_S

MAX_TELEGRAM_BYTES = 16 << 10
CENTRAL_EUROPE = ZoneInfo("Europe/Amsterdam")

_END = re.compile(rb"![0-9A-Fa-f]{0,4}(?=[\r\n])")
_START = re.compile(rb"/[A-Za-z]{3}")
_MWH_PER_UNIT = {"kwh": 10**6, "wh": 10**3}
_TEXT = CosemParser(ValueParser(str))
_SERIAL = (obis.BELGIUM_EQUIPMENT_IDENTIFIER, obis.LUXEMBOURG_EQUIPMENT_IDENTIFIER)
# The total register, then the tariff registers. Which tariff is the day's differs by country, so
# their numbers are never used: bills follow the time at which the energy was counted.
_IMPORT = (
    obis.ELECTRICITY_IMPORTED_TOTAL,
    *(getattr(obis, f"ELECTRICITY_USED_TARIFF_{tariff}") for tariff in range(1, 5)),
)
_EXPORT = (
    obis.ELECTRICITY_EXPORTED_TOTAL,
    *(getattr(obis, f"ELECTRICITY_DELIVERED_TARIFF_{tariff}") for tariff in range(1, 5)),
)


def _field(telegram: str, reference: str) -> tuple[str, str] | None:
    """Parse one line alone, so that a faulty gas or log line costs no electricity."""
    if not (line := re.search(reference, telegram, re.MULTILINE)):
        return None
    field = _TEXT.parse(line[0])
    return field.value or "", field.unit or ""


def _registers_mwh(telegram: str, references: tuple[str, ...]) -> tuple[int, ...]:
    total, *tariffs = (_field(telegram, reference) for reference in references)
    fields = [total] if total else list(filter(None, tariffs))
    if not all(re.fullmatch(r"\d{1,12}(\.\d{1,9})?", value) for value, _ in fields):
        raise ValueError("a register is not a number")
    return tuple(int(Decimal(value) * _MWH_PER_UNIT[unit.lower()]) for value, unit in fields)


class TelegramReader:
    """Takes a P1 stream in pieces of any size, and keeps at most one telegram's worth of it.

    `counts` has `read`, `bad_crc`, `malformed` and `no_time`. The meter's clock shows the standard
    time of `zone` in stamps that end in W, and an hour more in those that end in S.
    """

    def __init__(self, zone: ZoneInfo = CENTRAL_EUROPE) -> None:
        self.counts: Counter[str] = Counter()
        self._zone = zone
        self._pending = b""

    def feed(self, data: bytes, now_s: int | None = None) -> list[Sample]:
        """Return the samples that these bytes complete. `now_s` serves meters without a clock."""
        data, samples, position = self._pending + data, [], 0
        for end in _END.finditer(data):
            first = max(position, end.end() - MAX_TELEGRAM_BYTES)
            starts = [start.start() for start in _START.finditer(data, first, end.start())]
            position = end.end()
            if not starts:  # The stream was joined halfway through a telegram.
                continue
            try:
                sample = self._parse(data[starts[-1] : position], now_s)
            except InvalidChecksumError:
                self.counts["bad_crc"] += 1
            except (ParseError, ValueError, KeyError):
                self.counts["malformed"] += 1
            else:
                self.counts["read" if sample else "no_time"] += 1
                samples += [sample] if sample else []
        self._pending = data[position:][-MAX_TELEGRAM_BYTES:]
        return samples

    def _parse(self, data: bytes, now_s: int | None) -> Sample | None:
        # The checksum covers CRLF line ends, which captures often lose.
        telegram = re.sub(r"\r*\n|\r", "\r\n", data.decode("latin-1"))
        body, _, checksum = telegram.rpartition("!")
        # Only DSMR 2 and 3 have no checksum, and they have no version or time line either.
        if checksum or re.search(r":(0\.2\.8|1\.0\.0)\(", body):
            TelegramParser.validate_checksum(f"{body}!{checksum.upper()}")
        if not (import_mwh := _registers_mwh(body, _IMPORT)):
            raise ValueError("no import register")
        stamp = _field(body, obis.P1_MESSAGE_TIMESTAMP)
        time_s = (stamp and self._time_s(stamp[0])) or now_s
        if time_s is None:
            return None
        serial = next((field[0] for name in _SERIAL if (field := _field(body, name))), "")
        return Sample(time_s, import_mwh, _registers_mwh(body, _EXPORT), serial)

    def _time_s(self, stamp: str) -> int | None:
        try:
            shown = datetime.strptime(stamp[:12], "%y%m%d%H%M%S").replace(tzinfo=self._zone)
        except ValueError:
            return None
        if stamp[12:] not in ("S", "W"):
            return int(shown.timestamp())
        summer_s = (shown.dst() or timedelta()).total_seconds()
        return int(shown.timestamp() + summer_s) - HOUR_S * (stamp[12:] == "S")
