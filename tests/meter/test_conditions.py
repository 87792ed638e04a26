"""Modelled boards and links, with the real cores on a simulated clock."""

import json
from contextlib import closing, contextmanager

import numpy as np
import pytest

from hushgrid.condition_options import ConditionOptions
from hushgrid_meter import outbox
from hushgrid_meter.conditions import Gates
from hushgrid_meter.core import Meters, Tuning
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.outbox import Item, Outbox
from hushgrid_operator.store import exports
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.frames import Channel
from world import HOUR, START, Homes, Party, World, energy_wh

HOURS = 36
END = START + HOURS * HOUR


@contextmanager
def fleet(path, options, **settings):
    """Four meters with α = 3, τ = 1 h and σ = 2 h."""
    tuning = Tuning(conditions=ConditionOptions(**options).resolve(seed=0))
    with World(path, end_s=END, **settings) as world:
        world.fleet.core.close()
        folder = MeterFolder(world.site.fleet.path)
        world.fleet = world.parties["fleet"] = Party(
            lambda: Meters(folder, Homes(folder, END), tuning)
        )
        yield world


def finish(world):
    """Return the fates that any reading met, once they balance and all energy is billed."""
    core, tally = world.fleet.core, world.aggregator.core.tally
    for _ in range(200):
        world.run_until(world.now_s + (0 if world.site.deployment.clock else HOUR))
        if core.finished and not tally.pending:
            break
    fates = {**tally.readings, "dropped": core.outbox.dropped()}
    assert sum(fates.values()) == core.recorder.sent[:, Channel.LOAD].sum() == 4 * HOURS
    used_wh = sum(energy_wh(n, t) for n in range(1, 5) for t in range(START, END, HOUR))
    assert sum(bill[3] for bill in exports.bills_table(world.store)[1]) == used_wh
    return {fate: count for fate, count in fates.items() if count}


@pytest.mark.parametrize(
    ("options", "lateness_h", "fates"),
    [
        ({"outage": "24h"}, 72, {"released": 144}),
        # Five windows closed without the one meter.
        ({"outage": "12h", "outage_share": 0.25}, 72, {"released": 134, "late": 10}),
        # With two away there is no quorum, and the windows give up after four hours.
        ({"outage": "12h", "outage_share": 0.5}, 4,
         {"released": 112, "suppressed": 16, "late": 16}),
        ({"outage": "24h", "outbox": "5h"}, 72, {"released": 64, "dropped": 80}),
        ({"delay": "3h"}, 72, {"released": 144}),
        ({"board": "pi-zero-2w", "link": "wifi"}, 72, {"released": 144}),
    ],
)  # fmt: skip
def test_what_becomes_of_readings(tmp_path, options, lateness_h, fates):
    with fleet(tmp_path, options, speed=0, max_lateness_s=lateness_h * HOUR) as world:
        assert finish(world) == fates


def test_a_full_outbox_spares_the_frame_whose_acknowledgement_was_lost(tmp_path):
    with fleet(tmp_path, {"outbox": "4h"}) as world:
        for hour in range(1, 21):
            world.run_until(START + hour * HOUR + 600, lose=lambda message: "acks" in message.topic)
        assert world.fleet.core.outbox.backlog() == 4 * (1 + 4)
        assert finish(world)["dropped"] > 0


def test_a_slow_link_falls_behind_at_its_rate():
    frame_bits = 8 * (768 + 46)
    conditions = ConditionOptions(bandwidth=frame_bits / 1800).resolve(seed=0)
    gates = Gates(conditions, 1, 900, 3072, 0)
    assert gates.advance(0, 100 * 900).tolist() == [50]


def test_random_outages_take_their_share_of_the_time():
    gates = Gates(ConditionOptions(link="mesh").resolve(seed=1), 2_000, 60, 3072, 0)
    down = [np.mean(gates.advance(t, t + HOUR) == 0) for t in range(HOUR, 49 * HOUR, HOUR)]
    assert np.mean(down[8:]) == pytest.approx(0.5 * HOUR / (24 * HOUR), rel=0.15)


@pytest.mark.parametrize(
    "options",
    [{"cpu_share": 0.5}, {"outage_share": 0.5}, {"bandwidth": float("nan")}, {"outbox": "big"}],
)
def test_an_option_that_means_nothing_is_refused(options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        ConditionOptions(**options).resolve(seed=0)


def test_simulate_loses_nothing_to_a_day_without_a_network(hushgrid, tmp_path):
    options = "--meters 10 --alpha 10 --days 2 --interval 1h --key-bits 2048 --outage 24h"
    done = hushgrid("simulate", *options.split(), "--board", "pi-4", "--out", tmp_path, "--json")
    summary = json.loads(done.stdout)
    assert summary["readings"]["sent"] == summary["readings"]["released"] == 480
    costs = summary["per_meter_day"]
    assert costs["live"]["bytes"] == 24 * (512 + 46) and costs["simulated"]["bytes"] > 24 * 512
    assert costs["live"]["frames"] == 24 > costs["simulated"]["frames"]
    assert "modelled board" in (tmp_path / "report.html").read_text()


def test_an_outbox_opens_whole_again_and_its_history_is_bounded(tmp_path, monkeypatch):
    path, lane = tmp_path / "outbox.sqlite", (0, Channel.LOAD)
    with closing(Outbox(path)) as old:
        old.add([Item(*lane, 0, 9, np.arange(9))])
    monkeypatch.setattr(outbox, "HISTORY_FRAMES", 3)
    with closing(Outbox(path)) as new:
        for before in range(1, 8):
            new.remember(lane, new.discard(lane, before))
        assert [item.values.tolist() for item in new.every("history")] == [[4], [5], [6]]
        assert [item.values.tolist() for item in new.every("items")] == [[7, 8]]
