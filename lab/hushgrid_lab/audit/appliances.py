"""The appliances that an audit looks for."""

from typing import Literal, NamedTuple

Load = Literal["active", "intermittent", "continuous"]


class Appliance(NamedTuple):
    """It is on in a minute when its mean power reaches `threshold_w`."""

    load: Load
    threshold_w: int
    hours_a_day: float | None = None


# Table 2 and section 5.1 of Zhang et al. Their ratings are those of the synthetic homes.
PAPER_APPLIANCES = {
    "microwave": Appliance("active", 300, 0.025),
    "stove": Appliance("active", 240, 2),
    "dishwasher": Appliance("active", 150, 2),
    "dryer": Appliance("active", 700, 1),
    "air_conditioner": Appliance("intermittent", 400, 12),
    "furnace": Appliance("intermittent", 200, 8),
    "electric_vehicle": Appliance("intermittent", 500, 4),
    "water_heater": Appliance("intermittent", 1000, 2.5),
    "refrigerator": Appliance("continuous", 10, 24),
}
_KNOWN = {
    **PAPER_APPLIANCES,
    "kettle": Appliance("active", 500),
    "washing_machine": Appliance("active", 150),
    "shower": Appliance("active", 1000),
}


def appliance(name: str) -> Appliance:
    """Look up an appliance. An unknown one counts as the most revealing kind."""
    return _KNOWN.get(name, Appliance("active", 100))


def spoken(name: str) -> str:
    return name.replace("_", " ")
