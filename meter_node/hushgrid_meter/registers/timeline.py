"""The tariff versions that a meter has accepted or refused, and when each applies."""

import zlib
from bisect import bisect_right
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hushgrid_protocol.periods import period_around
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import (
    BillingFloor,
    Refusal,
    RefusalReason,
    Tariff,
    TariffVersion,
    check,
)
from hushgrid_protocol.tariffs.lookup import Ints, Lookup
from hushgrid_protocol.tariffs.model import MAX_BANDS, MAX_TARIFF_BYTES, Band
from hushgrid_protocol.tariffs.statement import COST, MAX_NAMED_GAPS, NO_VERSION, UNPRICED
from hushgrid_protocol.units import WEEK_S, round_up

MAX_KEPT_VERSIONS = 1000
MAX_KEPT_REFUSALS = 16
MAX_FIXED_CHANGES = 8


class _Step:
    """A version in use from `from_s`. `keys` names the register of each of its bands."""

    def __init__(self, from_s: int, version: TariffVersion, keys: list[int], settings: Settings):
        self.from_s, self.version, self.keys = from_s, version, keys
        self.lookup = Lookup(version.tariff, settings.zone)

    @cached_property
    def packed(self) -> bytes:
        return zlib.compress(self.version.tariff.model_dump_json().encode())


class _Refused(NamedTuple):
    number: int
    from_s: int
    code: int
    text: str


class Terms(NamedTuple):
    """The fields of a `Statement` that follow from the period's bounds alone."""

    version: int
    newest_seen: int
    refused: int
    refusal: int
    late_s: int
    unpriced_s: int
    fixed: tuple[tuple[int, int], ...]
    gaps: tuple[tuple[int, int], ...]


class Timeline:
    """A band's register has the key version × MAX_BANDS + index, from where it first appeared.

    Later versions reuse it while its name and prices stay the same, so publishing a schedule day
    by day splits nothing.
    """

    def __init__(self, settings: Settings, floor: BillingFloor) -> None:
        self._settings, self._floor = settings, floor
        self._steps: list[_Step] = []
        self._refused: list[_Refused] = []
        self.bands: dict[int, Band] = {}
        self.newest_seen = NO_VERSION

    def adopt(self, version: TariffVersion, now_s: int) -> Refusal | None:
        """Apply a version from its date or, since registers cannot be split later, from now."""
        if version.number <= self.newest_seen:
            earlier = (old for old in self._refused if old.number == version.number)
            return next((Refusal(RefusalReason(old.code), old.text) for old in earlier), None)
        self.newest_seen = version.number
        from_s = round_up(max(version.effective_s, now_s), self._settings.interval_s)
        known = {band: key for key, band in self.bands.items()}
        keys = [
            known.setdefault(band, version.number * MAX_BANDS + index)
            for index, band in enumerate(version.tariff.bands)
        ]
        before = self._steps
        self._steps = [step for step in before if step.from_s < from_s]
        self._steps.append(_Step(from_s, version, keys, self._settings))
        refusal = check(version.tariff, self._settings, self._floor) or self._check_change()
        if refusal:
            self._steps = before
            self._refused.append(_Refused(version.number, from_s, refusal.code, refusal.text))
            del self._refused[:-MAX_KEPT_REFUSALS]
        else:
            self.bands = {key: band for band, key in known.items()}
        return refusal

    def _check_change(self) -> Refusal | None:
        first, new = self._steps[0], self._steps[-1]
        if (currency := first.version.tariff.currency) != new.version.tariff.currency:
            return Refusal(RefusalReason.OTHER_CURRENCY, f"the account is kept in {currency}")
        period = period_around(new.from_s, self._settings.billing_period, self._settings.zone)
        keys = np.unique(self.at(self.starts_s(*period))[:, 0])
        if (keys >= 0).sum() > 2 * self._floor.max_bands:
            text = f"one period would have more than {2 * self._floor.max_bands} different prices"
        elif len(self.terms(*period).fixed) > MAX_FIXED_CHANGES:
            text = f"one period would have more than {MAX_FIXED_CHANGES} different fixed charges"
        elif len(self._steps) > MAX_KEPT_VERSIONS or self._size() > 2 * MAX_TARIFF_BYTES:
            text = "the meter would have to keep too many versions"
        else:
            return None
        return Refusal(RefusalReason.TOO_MANY_CHANGES, text)

    @property
    def refusals(self) -> list[dict[str, int | str]]:
        return [{"version": old.number, "reason": old.text} for old in self._refused]

    def _size(self) -> int:
        return sum(len(step.packed) + step.lookup.steps.nbytes // 8 for step in self._steps)

    def starts_s(self, start_s: int, end_s: int) -> Ints:
        """Return the start of each interval that starts in [start_s, end_s)."""
        step_s = self._settings.interval_s
        return np.arange(round_up(start_s, step_s), end_s, step_s, dtype=np.int64)

    def _index(self, at_s: int) -> int:
        return bisect_right(self._steps, at_s, key=lambda step: step.from_s) - 1

    def _during(self, start_s: int, end_s: int) -> list[_Step]:
        return self._steps[max(self._index(start_s), 0) : self._index(end_s - 1) + 1]

    def at(self, starts_s: Ints) -> Ints:
        """Return a row (register key, import price, export price) for each rising instant."""
        found = np.tile(np.array([UNPRICED, 0, 0]), (len(starts_s), 1))
        steps = self._during(int(starts_s[0]), int(starts_s[-1]) + 1) if len(starts_s) else []
        cuts = [*np.searchsorted(starts_s, [step.from_s for step in steps]), None]
        for step, first, stop in zip(steps, cuts, cuts[1:], strict=False):
            rows = step.lookup.at(starts_s[first:stop])
            banded = rows[:, 0] >= 0
            rows[banded, 0] = np.array(step.keys, np.int64)[rows[banded, 0]]
            found[first:stop] = rows
        return found

    def tariff_at(self, at_s: int) -> Tariff | None:
        index = self._index(at_s)
        return self._steps[index].version.tariff if index >= 0 else None

    def live_keys(self, at_s: int) -> set[int]:
        """Return the registers that can still grow after an instant."""
        steps = self._steps[max(self._index(at_s), 0) :]
        return {key for step in steps for key in step.keys or [COST]}

    def successors(self, start_s: int, end_s: int, next_end_s: int) -> dict[int, int]:
        """Map each band that ends with this period to the next one's at the same time of week."""
        starts_s = self.starts_s(start_s, end_s)
        keys, firsts = np.unique(self.at(starts_s)[:, 0], return_index=True)
        following = set(self.at(self.starts_s(end_s, next_end_s))[:, 0].tolist())
        heirs = {}
        for key, first_s in zip(keys.tolist(), starts_s[firsts].tolist(), strict=True):
            heir = int(self.at(np.array([end_s + (first_s - end_s) % WEEK_S]))[0, 0])
            if key >= 0 and key not in following and heir >= 0:
                heirs[key] = heir
        return heirs

    def terms(self, start_s: int, end_s: int) -> Terms:
        steps = self._during(min(start_s, end_s - 1), end_s)
        fixed, charges = [], None
        for step in steps:
            tariff = step.version.tariff
            if charges != (charges := (tariff.standing_per_day, tariff.fixed_per_month)):
                fixed.append((max(step.from_s, start_s), step.version.number))
        starts_s, step_s = self.starts_s(start_s, end_s), self._settings.interval_s
        late = np.zeros(len(starts_s), bool)
        for step in self._steps[max(self._index(start_s), 0) :]:
            late |= (starts_s >= step.version.effective_s) & (starts_s < step.from_s)
        unpriced = self.at(starts_s)[:, 0] == UNPRICED
        edges = np.flatnonzero(np.diff(unpriced, prepend=False, append=False))
        gaps = (round_up(start_s, step_s) + step_s * edges).reshape(-1, 2)[:MAX_NAMED_GAPS]
        refused = (NO_VERSION, 0)
        for number, from_s, code, _ in self._refused:
            index = self._index(max(from_s, start_s))
            if from_s < end_s and (index < 0 or self._steps[index].version.number < number):
                refused = (number, code)
        return Terms(
            steps[-1].version.number if steps else NO_VERSION,
            self.newest_seen,
            *refused,
            int(late.sum()) * step_s,
            int(unpriced.sum()) * step_s,
            tuple(fixed),
            tuple((start, end) for start, end in gaps.tolist()),
        )

    def forget(self, before_s: int, held: set[int]) -> None:
        """Drop the versions that ended before an instant, and bands that nothing refers to."""
        del self._steps[: max(self._index(before_s), 0)]
        needed = held.union(*(step.keys for step in self._steps))
        self.bands = {key: band for key, band in self.bands.items() if key in needed}

    def dump(self) -> tuple[dict[str, Any], list[bytes]]:
        head = {
            "newest_seen": self.newest_seen,
            "refused": self._refused,
            "bands": [(key, band.model_dump(mode="json")) for key, band in self.bands.items()],
            "steps": [
                (step.from_s, step.version.number, step.version.effective_s, step.keys)
                for step in self._steps
            ],
        }
        return head, [step.packed for step in self._steps]

    def load(self, head: dict[str, Any], tariffs: list[bytes]) -> None:
        self.newest_seen = head["newest_seen"]
        self._refused = [_Refused(*fields) for fields in head["refused"]]
        self.bands = {key: Band.model_validate(band) for key, band in head["bands"]}
        self._steps = []
        for (from_s, number, effective_s, keys), packed in zip(head["steps"], tariffs, strict=True):
            tariff = Tariff.model_validate_json(zlib.decompress(packed))
            version = TariffVersion(number, effective_s, tariff)
            self._steps.append(_Step(from_s, version, keys, self._settings))
