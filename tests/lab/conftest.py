import numpy as np
import pytest

from hushgrid_meter.readings import Block
from hushgrid_protocol.units import parse_time_s


class ArrayHomes:
    """A source over net Wh [homes, intervals], with NaN for a missing reading."""

    def __init__(self, wh, step_s=1800, start="2025-04-07"):
        self.wh, self.step_s, self.start_s = np.asarray(wh, float), step_s, parse_time_s(start)
        self.end_s = self.start_s + step_s * self.wh.shape[1]
        self.meters = [f"m{row}" for row in range(len(self.wh))]
        self.spans_s = np.tile([self.start_s, self.end_s], (len(self.wh), 1))

    def read(self, start_s, end_s, step_s):
        assert start_s % step_s == end_s % step_s == step_s % self.step_s == 0
        at = (np.arange(start_s, end_s, self.step_s) - self.start_s) // self.step_s
        wh = np.where((at >= 0) & (at < self.wh.shape[1]), self.wh.take(at, 1, mode="clip"), np.nan)
        wh = wh.reshape(len(wh), -1, step_s // self.step_s).sum(axis=2)
        net = np.nan_to_num(wh).astype(np.int64)
        return Block(start_s, step_s, net.clip(0), (-net).clip(0), np.isfinite(wh))

    def everything(self):
        return self.read(self.start_s, self.end_s, self.step_s)


@pytest.fixture(scope="session")
def homes_of():
    return ArrayHomes


@pytest.fixture(scope="session")
def swiss(real_data):
    from hushgrid_meter.sources.files.reader import read_files

    return read_files([real_data / "households/swiss_15min_kwh.csv.gz"], "Europe/Zurich")


@pytest.fixture(scope="session")
def london(real_data):
    from hushgrid_meter.sources.files.reader import read_files

    return read_files([real_data / "households/lcl_2013.csv.gz"], "Europe/London")
