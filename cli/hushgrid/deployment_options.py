"""Options for setting up a deployment and for reaching its broker."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hushgrid.options import PrivacyOptions
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import parse_duration_s, parse_time_s

if TYPE_CHECKING:
    from hushgrid_protocol.classes import Classes
    from hushgrid_protocol.link import Broker
    from hushgrid_protocol.settings import Settings

SiteDir = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `init` wrote.")]
PartyDir = Annotated[Path, typer.Argument(metavar="FOLDER", help="This party's own folder.")]
At = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="When it takes effect. [default: the next safe boundary]"),
]
Shards = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=256, help="Aggregators that share the groups.")
]
OperatorKey = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The public.json of `keygen operator`.")
]
Connections = Annotated[
    int, typer.Option(metavar="N", min=1, max=10_000, help="Connections that the meters share.")
]
Listen = Annotated[
    str | None, typer.Option(metavar="[HOST:]PORT", help="Serve /health and /metrics here.")
]


def time_of(text: str | None, setting: str) -> int | None:
    return None if text is None else parse_time_s(text, setting)


@dataclass(frozen=True)
class DeploymentOptions:
    interval: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="τ: the time a reading covers. [default: 15min]"),
    ] = None
    key_bits: Annotated[int, typer.Option(metavar="B", help="2048, 3072 or 4096.")] = 3072
    billing_period: Annotated[
        Literal["month", "week"], typer.Option(case_sensitive=False, help="In local time.")
    ] = "month"
    grace: Annotated[
        str, typer.Option(metavar="DURATION", help="The wait for the rest, once α meters are in.")
    ] = "15min"
    max_lateness: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a window waits for α meters.")
    ] = "72h"
    classes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Privacy classes, from `hushgrid classes`.")
    ] = None

    def load_classes(self) -> "Classes | None":
        from hushgrid_protocol.classes import load_classes

        return load_classes(self.classes) if self.classes else None

    def interval_s(self, default_s: int) -> int:
        return parse_duration_s(self.interval, "--interval") if self.interval else default_s

    def settings(
        self, privacy: PrivacyOptions, timezone: str | None, interval_s: int
    ) -> "Settings":
        classes = self.load_classes()
        return privacy.settings(
            interval_s,
            key_bits=self.key_bits,
            billing_period=self.billing_period,
            grace_s=parse_duration_s(self.grace, "--grace"),
            max_lateness_s=parse_duration_s(self.max_lateness, "--max-lateness"),
            classes=classes.noises if classes else {},
            timezone="UTC" if timezone is None else timezone,
        )


def _file(text: str) -> object:
    return typer.Option(metavar="FILE", help=text)


def _read_password(path: Path) -> str:
    try:
        lines = path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
    except UnicodeDecodeError:
        lines = []
    if len(lines) != 1 or not 0 < len(lines[0].encode()) < 1 << 16:
        raise InputError(f"{path} must hold the password alone, as one line of UTF-8")
    return lines[0]


def _refuse_passphrase() -> str:
    """Left alone, OpenSSL would wait for a terminal that a service does not have."""
    raise InputError("the client's key has a passphrase; remove it with `openssl pkey`")


@dataclass(frozen=True)
class BrokerOptions:
    broker: Annotated[
        str | None,
        typer.Option(metavar="URL", help="mqtt://[USER@]HOST:PORT, or mqtts:// for TLS."),
    ] = None
    password_file: Annotated[Path | None, _file("Holds the broker password of USER.")] = None
    ca_file: Annotated[Path | None, _file("Trust this CA for mqtts, not the system's.")] = None
    cert_file: Annotated[Path | None, _file("A client certificate for mqtts.")] = None
    key_file: Annotated[Path | None, _file("The client certificate's key.")] = None

    def resolve(self) -> "Broker":
        """Return the broker named, or else the one on this machine's usual port."""
        import ssl

        from hushgrid_protocol.link import Broker

        broker = Broker.parse(self.broker or "mqtt://127.0.0.1:1883")
        if self.password_file:
            if not broker.username:
                raise InputError("--password-file needs a user: --broker mqtt://USER@HOST:PORT")
            broker = replace(broker, password=_read_password(self.password_file))
        if not (files := [f for f in (self.ca_file, self.cert_file, self.key_file) if f]):
            return broker
        if broker.tls is None:
            raise InputError("certificates need TLS; write the broker as mqtts://HOST:PORT")
        if self.key_file and not self.cert_file:
            raise InputError("--key-file needs --cert-file")
        try:
            tls = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                tls.load_cert_chain(self.cert_file, self.key_file, _refuse_passphrase)
        except OSError as error:
            raise InputError(f"cannot load {', '.join(map(str, files))}: {error}") from None
        return replace(broker, tls=tls)
