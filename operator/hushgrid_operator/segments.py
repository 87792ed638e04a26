"""Keeping the stored clusters of homes and groups up to date."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrid_operator import records
from hushgrid_operator.clustering import daily_shapes, segment
from hushgrid_operator.store import Store
from hushgrid_operator.store.homes import clustering, latest_profiles
from hushgrid_operator.store.windows import current_epoch, group_energy
from hushgrid_protocol.profile import Centres
from hushgrid_protocol.units import DAY_S, WEEK_S

log = logging.getLogger(__name__)

_SETTLE_S = 2.0
_REST_FACTOR = 20  # Clustering takes at most a twentieth of the operator's time.


def recluster(store: Store) -> None:
    """Cluster the homes that share profiles, and the groups by their last week of load."""
    meters, sums_wh, noise_sd_wh = latest_profiles(store)
    groups, stamp_s = np.empty(0, np.int64), 0
    shapes: NDArray[Any] = np.empty((0, 1))
    if (epoch := current_epoch(store)) and epoch.newest_s is not None:
        stamp_s = epoch.newest_s + epoch.sigma_s
        groups, starts_s, energy_wh = group_energy(store, epoch.number, stamp_s - WEEK_S, stamp_s)
        if len(groups):
            zone = store.settings.zone
            shapes = daily_shapes(energy_wh, start_s=starts_s[0], window_s=epoch.sigma_s, zone=zone)
    store.save_clustering(stamp_s, meters, segment(sums_wh, noise_sd_wh), groups, segment(shapes))


def stored_centres(store: Store) -> Centres | None:
    """Return the centres against which meters choose their private labels."""
    latest = clustering(store)
    if latest is None or not latest.homes.centres:
        return None
    return Centres.of(latest.version, np.array(latest.homes.centres))


class Reclusterer:
    """Reclusters in a thread of its own after new profiles, and after each day of load."""

    def __init__(self, store: Store) -> None:
        self.centres = stored_centres(store)
        self._store = store
        self._day = -1
        self._stale = threading.Event()
        threading.Thread(target=self._run, name="clustering", daemon=True).start()

    def __call__(self, stored: Sequence[records.Record]) -> None:
        for record in stored:
            if isinstance(record, records.Profile):
                self._stale.set()
            elif isinstance(record, records.Window) and record.start_s // DAY_S > self._day:
                if self._day >= 0:
                    self._stale.set()
                self._day = record.start_s // DAY_S

    def _run(self) -> None:
        while self._stale.wait():
            time.sleep(_SETTLE_S)
            self._stale.clear()
            began_s = time.thread_time()
            try:
                recluster(self._store)
                self.centres = stored_centres(self._store)
            except Exception as error:  # This thread must outlive any one bad round.
                log.warning("clustering will be tried again after %s", type(error).__name__)
                self._stale.set()
            time.sleep(_REST_FACTOR * (time.thread_time() - began_s))
