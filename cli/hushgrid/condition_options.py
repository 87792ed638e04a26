"""Options that give simulated meters a modelled board and link."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import parse_duration_s

if TYPE_CHECKING:
    from hushgrid_meter.conditions import Conditions


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text)


def _seconds(text: str | None, setting: str) -> int | None:
    return None if text is None else parse_duration_s(text, setting)


def _given(**values: float | None) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class ConditionOptions:
    board: Annotated[
        Literal["pi-zero-2w", "pi-4", "pi-5"] | None,
        typer.Option(case_sensitive=False, help="Model the meters' board."),
    ] = None
    cpu_share: Annotated[float | None, _option("P", "The share of a core that a meter gets.")] = (
        None
    )
    outbox: Annotated[str | None, _option("DURATION", "How long unsent readings are kept.")] = None
    link: Annotated[
        Literal["nb-iot", "mesh", "wifi"] | None,
        typer.Option(case_sensitive=False, help="Model the meters' link, outages included."),
    ] = None
    bandwidth: Annotated[float | None, _option("BIT/S", "Each meter's uplink.")] = None
    delay: Annotated[str | None, _option("DURATION", "How long a frame is under way.")] = None
    outage: Annotated[str | None, _option("DURATION", "Cut meters off, once, for so long.")] = None
    outage_after: Annotated[
        str | None, _option("DURATION", "When that outage begins. [default: 1h]")
    ] = None
    outage_share: Annotated[
        float | None, _option("P", "The share of meters that it cuts off. [default: 1]")
    ] = None

    def resolve(self, seed: int) -> "Conditions":
        from hushgrid_meter.conditions import BOARDS, UPLINKS, Blackout, Board, Conditions, Uplink

        for name, share in (("--cpu-share", self.cpu_share), ("--outage-share", self.outage_share)):
            if share is not None and not 0 < share <= 1:
                raise InputError(f"{name} is {share}; give a share above 0 and up to 1")
        if self.bandwidth is not None and not self.bandwidth > 0:
            raise InputError(f"--bandwidth is {self.bandwidth}; give bits a second, above 0")
        if self.cpu_share and not self.board:
            raise InputError("--cpu-share is a share of a board's core, so it needs --board")
        if (self.outage_after or self.outage_share) and not self.outage:
            raise InputError("--outage-after and --outage-share need --outage DURATION")
        blackout = Blackout()
        if self.outage:
            after_s = parse_duration_s(self.outage_after or "1h", "--outage-after")
            length_s = parse_duration_s(self.outage, "--outage")
            blackout = Blackout(after_s, length_s, self.outage_share or 1.0)
        board = _given(cpu_share=self.cpu_share, outbox_s=_seconds(self.outbox, "--outbox"))
        uplink = _given(bits_per_s=self.bandwidth, delay_s=_seconds(self.delay, "--delay"))
        return Conditions(
            BOARDS.get(self.board or "", Board())._replace(**board),
            UPLINKS.get(self.link or "", Uplink())._replace(**uplink),
            blackout,
            seed,
        )
