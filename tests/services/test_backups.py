import io
import shutil
import stat
import tarfile
import time

import pytest

from hushgrid.provisioning.site import Site
from hushgrid_aggregator.checkpoint import Checkpoint, checkpoint_file
from hushgrid_meter.core import Meters
from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import DAY_S, parse_time_s
from services.stack import MONDAY_S, Stack, make_site
from services.truth import Truth, next_monday_s


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site", 5)


@pytest.fixture
def backup(tmp_path, command):
    def make(party):
        command("backup", party.path, archive := tmp_path / f"{party.path.name}.tar")
        return archive

    return make


def resume_s(site, shard=0):
    checkpoint = Checkpoint(checkpoint_file(site.aggregator, shard))
    checkpoint.close()
    return checkpoint.progress.resume_s


def test_both_servers_come_back_from_old_backups_and_report_their_gaps(
    tmp_path, mosquitto, command, refused, backup
):
    site = make_site(tmp_path / "site")

    def run_for(days):
        until_s = stack.now_s() + days * DAY_S
        stack.wait(lambda: stack.now_s() >= until_s)

    with Stack(site, mosquitto) as stack:
        stack.start_all()
        stack.wait(lambda: stack.api("status")["readings"].get("released"))
        older = backup(site.operator)
        run_for(2)
        archives = {"aggregator": backup(site.aggregator), "operator": older}
        command("enroll", site.path, "--meters", 5)
        run_for(2)
        for name, archive in archives.items():
            assert "another hushgrid" in refused("restore", site.path / name, archive, "--replace")
            stack.kill(name)
            shutil.rmtree(site.path / name)
            assert "later epoch" in command("restore", site.path / name, archive)
            stack.start(name)
        stack.wait_healthy(*archives)

        stack.wait(lambda: len(stack.api("lost")["items"]) == 2)
        truth = Truth(site, next_monday_s(site.epochs()[-1].terms.start_s + 3 * DAY_S))
        stack.wait(lambda: stack.now_s() > parse_time_s(truth.until))
        stack.wait(lambda: max(truth.load) in truth.stored_load(stack))
        stored, lost = truth.stored_load(stack), stack.api("lost")["items"]
        assert stored.items() < truth.load.items()
        for *_, start in truth.load.keys() - stored.keys():
            assert any(span["start"] <= start < span["end"] for span in lost), (start, lost)
        assert {len(serials) for serials in stack.tap.releases.values()} == {1}


def test_a_backup_is_private_and_obeys_the_restore_rule_however_it_is_unpacked(site, backup):
    archive = backup(site.aggregator)
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    assert resume_s(site) == 0
    shutil.unpack_archive(archive, site.aggregator.path)
    assert resume_s(site) is None


def test_sound_state_is_replaced_only_on_request_and_never_deleted(site, backup, command, refused):
    archive = backup(site.aggregator)
    assert "--replace" in refused("restore", site.aggregator.path, archive)
    assert resume_s(site) == 0
    for _ in range(2):
        command("restore", site.aggregator.path, archive, "--replace")
    assert len(list(site.aggregator.path.glob("state/*.replaced-*"))) == 2
    assert resume_s(site) is None


@pytest.mark.parametrize("left", [None, b"", b"garbage" * 1000])
def test_a_lost_shard_runs_only_after_a_restore_and_leaves_others_alone(
    site, command, refused, left
):
    command("change", site.path, "--shards", 2)
    file = checkpoint_file(site.aggregator, 1)
    file.unlink() if left is None else file.write_bytes(left)
    with pytest.raises(InputError, match="hushgrid restore"):
        Checkpoint(file)
    assert "later than" in refused("restore", site.aggregator.path, "--resume-from", "2020-01-01")
    command("restore", site.aggregator.path, "--resume-from", "2026-03-03")
    assert (resume_s(site, 0), resume_s(site, 1)) == (0, MONDAY_S + DAY_S)


def test_later_rosters_are_taken_back_only_if_the_aggregator_signed_them(
    site, backup, command, refused
):
    archive = backup(site.aggregator)
    command("enroll", site.path, "--name", "pi")
    members, copy = site.epochs()[-1].members(), site.operator.epoch_file(3)
    site.aggregator.epoch_file(3).unlink()
    assert "hushgrid restore" in refused("enroll", site.path, "--meters", 1)
    genuine = copy.read_bytes()
    copy.write_bytes(genuine.replace(b'"pi"', b'"pj"'))
    assert "not signed" in refused("restore", site.aggregator.path, archive)
    copy.write_bytes(genuine)
    command("restore", site.aggregator.path, archive)
    assert site.epochs()[-1].members() == members


def test_a_restored_operator_gets_back_a_later_tariff_and_names_a_missing_key(
    site, backup, command, request
):
    archive = backup(site.operator)
    tariff = request.config.rootpath / "examples/tariffs/time_of_use.toml"
    command("tariff", site.operator.path, "--tariff", tariff)
    command("change", site.path, "--rotate-key")
    versions = site.operator.tariffs_after()
    shutil.rmtree(site.operator.path)
    said = command("restore", site.operator.path, archive)
    assert "1 later tariff" in said
    assert "Epoch 3's Paillier key is missing" in said
    assert site.operator.tariffs_after() == versions


def test_a_wrong_or_damaged_backup_restores_nothing(site, tmp_path, backup, refused):
    archive, target = backup(site.operator), tmp_path / "new"
    assert "another party's" in refused("restore", site.aggregator.path, archive)
    assert "never overwritten" in refused("backup", site.operator.path, archive)
    assert "somewhere else" in refused("backup", site.fleet.path, site.fleet.path / "b.tar")
    whole, seed = archive.read_bytes(), site.operator.identity.seed.hex().encode()
    with tarfile.open(archive) as tar:
        cut_between_files = whole[: tar.getmembers()[-1].offset]
    with tarfile.open(fileobj=(outside := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("../../stray"))
    flipped = whole.replace(seed, seed[::-1])
    for data in (b"", b"text", whole[:3000], cut_between_files, flipped, outside.getvalue()):
        archive.write_bytes(data)
        assert str(archive) in refused("restore", target, archive)
        assert [path.name for path in target.iterdir()] == ["service.lock"]
    assert not (tmp_path / "stray").exists()


def test_a_restored_meter_does_not_read_its_past_again(tmp_path, command, backup, monkeypatch):
    site, now_s = Site(tmp_path / "site"), time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now_s - 3 * DAY_S)
        command("init", site.path, "--key-bits", 2048, "--meters", 1)
    homes = SyntheticHomes(1, None, start_s=MONDAY_S)
    (before := Meters(site.fleet, homes)).close()
    archive = backup(site.fleet)
    shutil.rmtree(site.fleet.path)
    assert "are gone" in command("restore", site.fleet.path, archive)
    (after := Meters(Site(site.path).fleet, homes)).close()
    assert before.cursor_s < now_s - 2 * DAY_S < now_s - 1 <= after.cursor_s < now_s + DAY_S
