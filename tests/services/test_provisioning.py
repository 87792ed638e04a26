import shutil
import stat
import time

import pytest

from hushgrid.provisioning import site as site_module
from hushgrid.provisioning import tickets
from hushgrid.provisioning.site import Site
from hushgrid_meter.folder import MeterFolder
from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.units import DAY_S, format_time, parse_time_s


@pytest.fixture
def site(tmp_path, command):
    command("init", tmp_path / "site", "--key-bits", 2048, "--alpha", 10)
    return Site(tmp_path / "site")


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "map.csv").write_text(text, newline="")
        return tmp_path / "map.csv"

    return write


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".lock"}


def roster(site):
    return {member.name: member for member in Site(site.path).epochs()[-1].members()}


def test_each_party_gets_only_its_own_secrets_at_mode_0600(site, command):
    command("enroll", site.path, "--meters", 12)
    command("enroll", site.path, "--name", "pi")
    files = contents(site.path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert {stat.S_IMODE(path.stat().st_mode) for path in site.path.iterdir()} == {0o700}
    secrets = {
        party.identity.seed: party
        for party in (site.aggregator, site.operator, site.fleet, site.meter(13))
    }
    secrets[roster(site)["pi"].seal_key] = site.aggregator
    secrets[site.operator.private_key(site.epochs()[0].terms.paillier).p.to_bytes(128)] = (
        site.operator
    )
    for secret, party in secrets.items():
        holders = [
            p for p, data in files.items() if secret in data or secret.hex().encode() in data
        ]
        assert holders
        assert all(path.is_relative_to(party.path) for path in holders)


def test_init_never_overwrites_even_if_one_party_has_moved_away(site, refused):
    for _ in range(2):
        before = contents(site.path)
        assert "never overwritten" in refused("init", site.path, "--key-bits", 2048)
        assert contents(site.path) == before
        shutil.rmtree(site.aggregator.path, ignore_errors=True)


def test_parties_can_keep_their_keys_and_exchange_only_public_halves(tmp_path, command, refused):
    site, meter = Site(tmp_path / "site"), MeterFolder(tmp_path / "pi")
    operator = OperatorFolder(tmp_path / "far" / "operator")
    command("keygen", "operator", operator.path, "--key-bits", 2048)
    key = command("keygen", "meter", meter.path).strip()
    assert command("keygen", "meter", meter.path).strip() == key
    command("init", site.path, "--operator-key", operator.public_file)
    said = command("enroll", site.path, "--name", "pi", "--public-key", key)
    assert "Copy what is new" in said
    assert "refuses a 2048-bit key" in said
    assert "--operator-key" in refused("change", site.path, "--rotate-key")
    command("keygen", "operator", operator.path, "--key-bits", 2048)
    command("change", site.path, "--operator-key", operator.public_file)
    assert list(site.path.rglob("*.key")) == [site.aggregator.identity_file]

    shutil.copytree(site.operator.path, operator.path, dirs_exist_ok=True)
    shutil.copytree(site.meter(1).path, meter.path, dirs_exist_ok=True)
    assert len({operator.private_key(e.terms.paillier).p for e in operator.epochs_after()}) == 2
    assert meter.ticket.meters[0].name == "pi"
    seal_key = meter.identity.shared_key(meter.deployment.aggregator.exchange, "seal")
    assert seal_key == roster(site)["pi"].seal_key
    assert "enrolled before" in refused("enroll", site.path, "--name", "b", "--public-key", key)
    command("keygen", "operator", tmp_path / "other", "--key-bits", 2048)
    foreign = tmp_path / "other" / "public.json"
    assert "not from this" in refused("change", site.path, "--operator-key", foreign)


def test_small_feeders_are_merged_and_reported(site, command, table):
    sizes = {"North": 25, "Mill Lane": 6, "Süd": 6}
    rows = [f"00{feeder[0]}{n};{feeder};x" for feeder, size in sizes.items() for n in range(size)]
    saved = "\r\n".join(["\ufeffFeeder map, March", "", "MPAN;LV Feeder Code;Notes", *rows, ";;"])
    saved = saved.replace("00M3;Mill Lane", "00M3;MILL\xa0 lane")
    outcome = command("enroll", site.path, table(saved), "--json")
    assert (outcome["meters"], outcome["groups"]) == (37, 3)
    assert outcome["merged_feeders"] == [["Mill Lane", "Süd"]]
    assert roster(site)["00S5"].feeder == "Süd"

    again = command("enroll", site.path, table(saved), "--json")
    assert (again["changed"], again["epoch"]) == (False, outcome["epoch"])
    number = roster(site)["00N0"].number
    assert command("enroll", site.path, table("meter,feeder\n00N0,Süd"), "--json")["added"] == 0
    assert roster(site)["00N0"][:3] == (number, "00N0", "Süd")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("meter,feeder\n", "lists no meters"),
        ("street,town\na,b", "no header row"),
        ("meter,feeder\na,N\nb,\n", "line 3: 'b' has no feeder"),
        ("meter,feeder\na,N\n,N\n", "line 3: '' is not a name"),
        ("meter,feeder\na,N\na,S\n", "line 3: meter 'a' is listed twice"),
        ("meter,feeder\n1.20005E+12,N\n1.20005E+12,N", "line 2: a spreadsheet rounded"),
        ("meter,public key\na,1234", "line 2: a public key is"),
        (f"meter,public key\na,{'12' * 32}\nb,", "line 3: 'b' has no public_key"),
        (f"meter,public key\na,{'12' * 32}\nb,{'12' * 32}", "'a' and 'b' have the same"),
        (f"meter,public key\na,{'00' * 32}", "not a usable public key"),
        ("meter,class\na,strict", "unknown privacy class 'strict'"),
    ],
)
def test_a_bad_feeder_map_changes_nothing(site, refused, table, text, cause):
    before = contents(site.path)
    assert cause in refused("enroll", site.path, table(text))
    assert contents(site.path) == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("enroll {site}", "give one of"),
        ("enroll {site}/aggregator --meters 1", "given to `hushgrid init`"),
        ("enroll {site} --meters 1 --at 2020-01-01", "--at must be from"),
        ("enroll {site} --meters 1 --at 2099-01-01", "--at must be from"),
        ("enroll {site} --meters 99999999", "at most 5,000,000"),
        ("revoke {site} nobody", "no enrolled meter"),
        ("change {site} --sigma 20min", "not a multiple"),
        ("change {site} --sigma 15min", "privacy level"),
        ("change {site} --rotate-key --key-bits 1024", "too weak"),
        ("change {site} --rotate-key --at 2020-01-01", "--at must be from"),
        ("keygen operator {site}/aggregator", "does not hold the operator's key"),
        ("keygen meter {site}/operator", "does not hold the meter's key"),
        ("tariff {site}/aggregator", "does not hold the operator's key"),
        ("tariff {site}/operator --at 2030-01-01", "--tariff FILE"),
        ("tariff {site}/operator --tariff {tariff} --at 2020-01-01", "in advance"),
        ("tariff {site}/operator --tariff {tariff} --at 2099-01-01", "--at must be from"),
    ],
)
def test_a_mistaken_command_changes_nothing(site, refused, request, line, cause):
    before, tariff = (
        contents(site.path),
        request.config.rootpath / "examples/tariffs/time_of_use.toml",
    )
    assert cause in refused(*(word.format(site=site.path, tariff=tariff) for word in line.split()))
    assert contents(site.path) == before


def test_a_swap_gets_a_new_number_and_key(site, command):
    command("enroll", site.path, "--name", "pi", "--feeder", "North")
    old = roster(site)["pi"]
    command("revoke", site.path, "pi")
    command("enroll", site.path, "--name", "pi", "--feeder", "North")
    command("enroll", site.path, "--name", "pi", "--replace")
    new = roster(site)["pi"]
    assert (new.number, new.feeder) == (3, "North")
    assert new.public_key == site.meter(3).identity.exchange != old.public_key


def test_changes_give_notice_when_a_shard_runs_elsewhere(site, command):
    shutil.rmtree(site.aggregator.path / "state")
    starts_s = parse_time_s(command("change", site.path, "--sigma", "8h", "--json")["starts"])
    assert time.time() + 900 < starts_s < time.time() + DAY_S
    assert starts_s % (8 * 3600) == 0
    asked = format_time(starts_s + 1)
    later = command("change", site.path, "--shards", 2, "--at", asked, "--json")
    assert parse_time_s(later["starts"]) == starts_s + 8 * 3600


@pytest.mark.parametrize(("step", "published"), [("write_epoch", False), ("share_roster", True)])
def test_an_interrupted_enrolment_is_undone_or_finished(
    site, command, refused, monkeypatch, step, published
):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(site_module, step, fail)
        assert "No space" in refused("enroll", site.path, "--meters", 3)
    command("change", site.path, "--shards", 2)
    command("enroll", site.path, "--meters", 2)
    assert len(roster(site)) == (5 if published else 2)
    assert {meter.name for meter in site.fleet.ticket.meters} == set(roster(site))
    assert [e.names() for e in site.operator.epochs_after()] == [e.names() for e in site.epochs()]


def test_meters_enrolled_in_bulk_get_whole_private_folders(site, command, table, monkeypatch):
    monkeypatch.setattr(tickets, "_BULK_METERS", 2)
    monkeypatch.setattr(tickets.os, "sync", lambda: None)
    folders = command("enroll", site.path, table("meter\na\nb\nc"), "--standalone", "--json")[
        "folders"
    ]
    for name, member in roster(site).items():
        meter = site.meter(member.number)
        assert folders[name] == str(meter.path)
        assert meter.ticket.public_key == member.public_key
        assert meter.deployment == site.deployment
        assert meter.floor_file.exists()
        assert {stat.S_IMODE(path.stat().st_mode) for path in meter.path.iterdir()} == {0o600}


def test_privacy_classes_are_grouped_apart(tmp_path, command, table):
    site, classes = Site(tmp_path / "site"), tmp_path / "classes.toml"
    seven = [1] * 7
    classes.write_text(
        f'weights={seven}\n[[classes]]\nname="strict"\ncentre={seven}\nnoise.epsilon=1'
    )
    command("init", site.path, "--key-bits", 2048, "--alpha", 10, "--classes", classes)
    rows = "".join(f"m{n},{'Strict' * (n % 2)}\n" for n in range(20))
    command("enroll", site.path, table(f"meter,Privacy class\n{rows}"))
    assert site.epochs()[-1].classes == ["", "strict"]
    assert roster(site)["m7"].privacy_class == site.fleet.ticket.meters[7].privacy_class == "strict"


def test_two_changes_cannot_overlap(site, refused):
    with site.changing():
        assert "another hushgrid process" in refused("enroll", site.path, "--meters", 1)


def day_of_prices(table, start_s):
    rows = (f"{format_time(start_s + 1800 * n)},{20 + n % 7}\n" for n in range(48))
    return table("start,import p/kWh\n" + "".join(rows))


def test_tomorrows_prices_apply_from_their_first_row(site, command, table):
    start_s = (int(time.time()) // DAY_S + 2) * DAY_S
    prices = day_of_prices(table, start_s)
    published = command("tariff", site.operator.path, "--tariff", prices, "--json")
    assert published["tariffs"][-1]["from"] == format_time(start_s)


def test_table_that_leaves_its_start_unpriced_is_refused(site, refused, table, tmp_path):
    today_s = int(time.time()) // DAY_S * DAY_S
    old = day_of_prices(table, today_s - 2 * DAY_S)
    assert "table ends at" in refused("tariff", site.operator.path, "--tariff", old)
    assert "table ends at" in refused("init", tmp_path / "other", "--tariff", old)
    later, at = day_of_prices(table, today_s + 3 * DAY_S), format_time(today_s + 2 * DAY_S)
    assert "table starts at" in refused("tariff", site.operator.path, "--tariff", later, "--at", at)
    assert len(site.operator.tariffs_after()) == 1
    assert not (tmp_path / "other").exists()
