"""Options that say where a single meter's readings come from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import unquote, urlsplit

import typer

from hushgrid.deployment_options import BrokerOptions
from hushgrid.options import Seed
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import find_zone, format_time

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from hushgrid_meter.folder import MeterFolder
    from hushgrid_meter.readings import Source
    from hushgrid_meter.sources.live.feed import Feed
    from hushgrid_meter.sources.live.home import LiveHome

_KINDS = "a serial port, tcp://HOST:PORT, mqtt://HOST/TOPIC, a P1 capture file, or synthetic"


def _topics(side: str) -> object:
    return typer.Option(metavar="TOPIC[#FIELD]", help=f"MQTT: an {side} register; repeat to add.")


@dataclass(frozen=True)
class SourceOptions:
    source: Annotated[
        str | None, typer.Option("--source", metavar="WHERE", help=f"{_KINDS.capitalize()}.")
    ] = None
    baud: Annotated[
        int, typer.Option(metavar="N", min=1, max=4_000_000, help="9600 for DSMR 2 and 3.")
    ] = 115_200
    stamp_zone: Annotated[
        str, typer.Option(metavar="ZONE", help="P1: the zone of the meter's own clock.")
    ] = "Europe/Amsterdam"
    import_topic: Annotated[list[str] | None, _topics("import")] = None
    export_topic: Annotated[list[str] | None, _topics("export")] = None
    register_unit: Annotated[
        Literal["kWh", "Wh", "MWh"],
        typer.Option(case_sensitive=False, help="MQTT: the unit, unless it is published too."),
    ] = "kWh"
    source_password_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="MQTT: holds the source broker's password.")
    ] = None
    trust_clock: Annotated[
        bool, typer.Option("--trust-clock", help="Believe this machine's clock without a witness.")
    ] = False
    seed: Seed = 0

    @contextmanager
    def opened(
        self, folder: "MeterFolder"
    ) -> Iterator[Callable[["MeterFolder"], "Source | LiveHome"]]:
        """Yield what makes the source for each opening of the meter's core."""
        from hushgrid.services.meters import synthetic_source
        from hushgrid_meter.sources.live.home import LiveHome

        where, deployment = (self.source or "").strip(), folder.deployment
        if not (where or deployment.clock):
            raise InputError(f"say where this meter's readings come from with --source: {_KINDS}")
        if (self.import_topic or self.export_topic) and not where.lower().startswith("mqtt"):
            raise InputError("--import-topic and --export-topic need --source mqtt://HOST")
        if where.lower() in ("", "synthetic"):
            yield lambda own: synthetic_source(own, self.seed, None)
        elif folder.ticket.fleet:
            raise InputError(f"{folder.path} is a fleet's; a real meter needs `enroll --name NAME`")
        elif (feed := self._feed(where)) is None:
            capture = _capture(Path(where), folder, find_zone(self.stamp_zone))
            yield lambda own: capture
        elif deployment.clock:
            raise InputError(
                "a live source needs a deployment on the wall clock; run `init` without --speed"
            )
        else:
            with feed:
                yield lambda own: LiveHome(feed, deployment.settings.interval_s)

    def _feed(self, where: str) -> "Feed | None":
        """Return nothing for a file."""
        from hushgrid_meter.sources.live.timekeeper import Timekeeper

        scheme, is_url, _ = where.lower().partition("://")
        if is_url and scheme in ("mqtt", "mqtts"):
            from hushgrid_meter.sources.live.mqtt import MqttFeed
            from hushgrid_meter.sources.live.payloads import Register

            broker = BrokerOptions(where, self.source_password_file).resolve()
            named = unquote(where.partition("://")[2].partition("/")[2])
            imports = [*([named] if named else []), *(self.import_topic or ())]
            if not imports:
                raise InputError("name the register: --source mqtt://HOST/TOPIC, or --import-topic")
            registers = [Register.parse(text) for text in imports]
            registers += [Register.parse(text, export=True) for text in self.export_topic or ()]
            unique = list(dict.fromkeys(registers))
            return MqttFeed(broker, unique, self.register_unit, Timekeeper(self.trust_clock))

        from hushgrid_meter.sources.live.p1 import P1Feed, serial_stream, tcp_stream

        path = Path(where)
        if is_url:
            stream = tcp_stream(*_address(where))
        elif path.is_char_device() or (where.startswith("/dev/") and not path.exists()):
            stream = serial_stream(where, self.baud)  # A USB cable may be plugged in later.
        elif path.is_file():
            return None
        else:
            raise InputError(f"--source is {where!r}, which is no file; give {_KINDS}")
        return P1Feed(where, stream, find_zone(self.stamp_zone), Timekeeper(self.trust_clock))


def _address(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.scheme == "tcp" and parts.hostname and parts.port:
            return parts.hostname.encode("idna").decode(), parts.port
    except ValueError:
        pass
    raise InputError(f"cannot read --source; give {_KINDS}")


def _capture(path: Path, folder: "MeterFolder", zone: "ZoneInfo") -> "Source":
    import logging

    from hushgrid_meter.sources.live.capture import Capture

    log = logging.getLogger(__name__)
    capture = Capture(path, folder.deployment.settings.interval_s, zone)
    (start_s, end_s), enrolled_s = capture.spans_s[0].tolist(), folder.ticket.terms[0].start_s
    span = f"{path} runs from {format_time(start_s)} to {format_time(end_s)}"
    if end_s <= enrolled_s:
        raise InputError(
            f"{span}, before this meter's enrolment at {format_time(enrolled_s)}; replay it in a "
            f"deployment from `hushgrid init DIR --meters 49 --speed 0 --start "
            f"{format_time(start_s)[:10]}`, or try `hushgrid simulate {path}`"
        )
    log.info("%s (telegrams: %s)", span, capture.summary)
    if start_s < enrolled_s:
        log.warning("what is before the enrolment at %s is left out", format_time(enrolled_s))
    return capture
