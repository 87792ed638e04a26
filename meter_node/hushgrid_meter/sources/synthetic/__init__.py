"""Made-up homes at one-minute resolution, with each appliance's trace."""

from hushgrid_meter.sources.synthetic.homes import SyntheticHomes

__all__ = ["SyntheticHomes"]
