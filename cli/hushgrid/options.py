"""Options that several commands take."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import parse_duration_s

if TYPE_CHECKING:
    from hushgrid_protocol.settings import Settings

MAX_LOSS = 0.5


def _check_loss(share: float) -> float:
    if not 0 <= share <= MAX_LOSS:
        raise InputError(f"--loss is {share}; give a share from 0 to {MAX_LOSS}, such as 0.05")
    return share


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Folder for the results.")]
Seed = Annotated[
    int, typer.Option(min=0, help="Shapes synthetic homes and studies, never keys or real noise.")
]
Loss = Annotated[
    float,
    typer.Option(
        metavar="P", callback=_check_loss, help="Drop, repeat and reorder this share of messages."
    ),
]
SensitivityW = Annotated[int, typer.Option(metavar="W", help="The change in power that ε hides.")]
Mechanism = Annotated[
    Literal["laplace", "gaussian", "none"], typer.Option(case_sensitive=False, help="The noise.")
]
Trust = Annotated[
    Literal["local", "distributed"],
    typer.Option(case_sensitive=False, help="Full noise at each meter, or a share of it."),
]
Timezone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="Places the homes, and any stamps without an offset."),
]


@dataclass(frozen=True)
class PrivacyOptions:
    """How much each party may learn."""

    alpha: Annotated[int, typer.Option(help="α: the fewest homes in a released sum.")] = 40
    sigma: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="σ: the window of a sum. [default: 30min, or τ]"),
    ] = None
    epsilon: Annotated[str, typer.Option(metavar="E", help="ε for one reading.")] = "2"
    sensitivity_w: SensitivityW = 1000
    mechanism: Mechanism = "laplace"
    trust: Trust = "local"
    allow_weak_privacy: Annotated[
        bool,
        typer.Option("--allow-weak-privacy", help="Accept no noise, or a small α with a short σ."),
    ] = False

    def settings(self, interval_s: int, **others: Any) -> "Settings":
        from hushgrid_protocol.settings import Settings, default_sigma_s

        given_s = None if self.sigma is None else parse_duration_s(self.sigma, "--sigma")
        noise = ("mechanism", "trust", "epsilon", "sensitivity_w")
        return Settings.checked(
            {
                "interval_s": interval_s,
                "alpha": self.alpha,
                "sigma_s": given_s or default_sigma_s(interval_s),
                "noise": {name: getattr(self, name) for name in noise},
                "allow_weak_privacy": self.allow_weak_privacy,
                **others,
            }
        )
