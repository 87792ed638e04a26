"""Whole audits, on few homes and with brief training."""

import csv
import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

from hushgrid.commands import audit as command
from hushgrid_lab.audit import adversaries, data, sweep, trial, views
from hushgrid_lab.audit.adversaries import Examples, Guess, Seen, built_in
from hushgrid_lab.audit.results import Point, load_audit
from hushgrid_lab.audit.sweep import CONTROL, Sweep, run_audit
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise

SMALL = Sweep(
    (1, 20), (1800,), verdict=Point(alpha=20, sigma_minutes=30, epsilon=None), interval_s=1800
)


@pytest.fixture(scope="module")
def homes():
    """Two appliances are enough here, and far cheaper than nine."""
    town, names = data.Town(0, "UTC"), ["electric_vehicle", "dryer"]
    stretches, fold = town.targets(120, names)
    counts = dict.fromkeys(names, 0)
    return data.AuditData(
        "few", [], names, counts, stretches, [fold], town.weeks()[:32], town, 8000
    )


@dataclass(frozen=True)
class Loudest:
    """Says that everything is on when the release is high."""

    gain: float = 1

    def __call__(self, examples, check, rng):
        def guess(seen, windows):
            level = np.repeat(seen.power_w[windows][:, None], examples.on.shape[2], axis=1)
            return Guess(level, self.gain * level)

        return guess


def best_case(homes, adversary):
    return sweep.Bench(homes).trial(Sweep().channel(CONTROL), "model", adversary).cells


def model(name):
    if name not in adversaries.NETWORKS:
        return built_in([name])[name]
    pytest.importorskip("torch")
    return replace(built_in([name])[name], steps=30)


@pytest.mark.parametrize("name", adversaries.MODELS)
def test_every_model_beats_the_baselines_on_unseen_homes(homes, name):
    cells = best_case(homes, model(name))
    assert len(cells) == 2
    assert all(cell.leaks and cell.advantage_f1_interval[0] > 0 for cell in cells)


@pytest.mark.parametrize("name", ["trees", "knn", "cnn"])
def test_no_model_beats_the_baseline_on_shuffled_labels(homes, name):
    for cell in best_case(homes.shuffled(), model(name)):
        assert not cell.leaks
        assert cell.advantage_f1_interval[0] <= 0 and cell.advantage_pearson_interval[0] <= 0


@pytest.mark.parametrize("name", adversaries.NETWORKS)
def test_the_papers_sizes_train_and_guess(name):
    pytest.importorskip("torch")
    power_w = np.random.default_rng(0).random((4, 1), np.float32)
    seen = Seen(power_w, np.arange(4), 1440)
    examples = Examples(seen, power_w[..., None], power_w[..., None] > 0.5)

    adversary = replace(built_in([name], "paper")[name], steps=1)
    guesser = adversary(examples, examples, np.random.default_rng(0))
    guess = guesser(seen, (np.arange(4), np.zeros(4, int)))

    assert guess.score.shape == (4, 1) and np.isfinite(guess).all()


def test_no_home_day_or_neighbour_is_on_two_sides_of_the_split(homes):
    sides = [homes.stretches[rows] for rows in homes.folds[0]]
    for trait in (lambda s: s.street, lambda s: np.r_[s.day, s.day + 1]):
        values = [set(trait(side)) for side in sides]
        assert len(set.union(*values)) == sum(map(len, values))
    assert len(np.unique(homes.stretches.mains_w, axis=0)) == len(homes.stretches)


def test_windows_with_gaps_are_unknown_and_short_runs_count_as_on(homes):
    rows = homes.stretches[[0]]
    rows.appliances_w[0, :90, 0] = [3000] + [0] * 59 + [np.nan] * 30

    power_w, on = views.truth(replace(homes, stretches=rows), 30)

    np.testing.assert_equal(power_w[0, :3, 0], [100, 0, np.nan])
    assert on[0, :3, 0].tolist() == [True, False, False]


def test_a_stopped_sweep_resumes_and_a_changed_adversary_is_trained_again(
    homes, tmp_path, monkeypatch
):
    def stop(done, steps, label):
        if done == 2:
            raise KeyboardInterrupt

    def run(adversary, **options):
        attacked.clear()
        return run_audit(homes, SMALL, {"mine": adversary}, **options), attacked.count(adversary)

    attacked = []
    monkeypatch.setattr(
        sweep, "attack", lambda a, *rest: attacked.append(a) or trial.attack(a, *rest)
    )
    with pytest.raises(KeyboardInterrupt):
        run(Loudest(), resume=tmp_path, progress=stop)

    resumed, trained = run(Loudest(), resume=tmp_path)
    whole, steps = run(Loudest())

    assert resumed == whole and trained == steps - 2
    assert run(Loudest(2), resume=tmp_path)[1] == steps


def test_an_adversary_that_finds_nothing_anywhere_certifies_nothing(homes):
    def blind(examples, check, rng):
        return lambda seen, windows: Guess(*np.zeros((2, len(windows[0]), 2)))

    audit = run_audit(homes, SMALL, {"blind": blind})

    assert audit.verdict.text[0].startswith("No verdict")
    assert {found.level for found in audit.boundary} == {None}
    assert audit.level(100, 3600) == "I"


def test_a_malformed_guess_is_refused(homes):
    with pytest.raises(InputError, match="shape"):
        best_case(homes, lambda *_: lambda seen, windows: Guess([1.0], [1.0]))


def test_the_command_without_torch_writes_what_plan_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(adversaries, "find_spec", lambda name: None)
    grid = command.SweepOptions(alpha="1,40", sigma="8h,30min", epsilon="none,2")

    command.run(grid, model="KNN, gru", homes=91, out=tmp_path, json=True)

    printed = capsys.readouterr()
    result, audit = json.loads(printed.out), load_audit(tmp_path)
    assert "Left out gru" in printed.err and "Left out gru" in result["notes"][-1]
    assert result == audit.model_dump(mode="json")
    keys = ("model", "alpha", "sigma_minutes", "epsilon")
    assert {tuple(cell[key] for key in keys) for cell in result["cells"]} == {
        ("knn", a, s, e) for a in (1, 40) for s in (480, 30) for e in (None, 2)
    }
    assert {"appliance", "f1", "pearson", "baseline_f1", "baseline_pearson"} < {*result["cells"][0]}
    assert {cell["epsilon"] for cell in result["collusion_cells"]} == {None, 2}
    assert audit.verdict.operator.point == sweep.DEFAULT
    assert audit.level(1, 60) == "I" and audit.level(50, 8 * 3600, Noise()) == "III"
    with (tmp_path / "cells.csv").open(encoding="utf-8") as file:
        assert [float(row["f1"]) for row in csv.DictReader(file)] == [c.f1 for c in audit.all_cells]
    assert audit.verdict.text[0] in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": "1,many"}, "whole numbers"),
        ({"alpha": "0"}, "1 to 500"),
        ({"alpha": ","}, "empty"),
        ({"sigma": "90s"}, "whole minutes"),
        ({"sigma": "2d"}, "up to 1d"),
        ({"epsilon": "nan"}, "positive number"),
        ({"epsilon": "2", "mechanism": "none"}, "takes no --epsilon"),
    ],
)
def test_impossible_sweeps_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        command.SweepOptions(**options).sweep()


def test_bad_input_exits_with_status_2_before_any_work(hushgrid, tmp_path):
    done = hushgrid("audit", "--model", "oracle", "--out", tmp_path / "out", status=2)
    assert "oracle" in done.stderr and not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", ["", "[]", '{"format": 2}'])
def test_other_files_are_not_taken_for_results(tmp_path, content):
    (tmp_path / "audit.json").write_text(content)
    with pytest.raises(InputError, match="not an audit's results"):
        load_audit(tmp_path)
