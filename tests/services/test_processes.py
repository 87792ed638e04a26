"""Signals, locks, health, logs and the way to the broker."""

import json
import signal
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from brokers import Mosquitto
from hushgrid.deployment_options import BrokerOptions
from hushgrid.embedded_broker import free_port
from hushgrid_protocol.errors import InputError
from services.stack import Stack, make_site

PARTIES = ("aggregator", "operator", "fleet")


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site")


def test_services_report_their_health_hold_their_folders_and_stop_cleanly(
    site, mosquitto, hushgrid
):
    with Stack(site, mosquitto) as stack:
        stack.start_all()
        stack.wait(lambda: stack.metric("operator", "release_latency_seconds_count"))
        assert stack.metric("aggregator", "readings_total", fate="released")
        assert stack.metric("fleet", "sent_total", channel="load")
        assert f":{stack.ports['operator']}/#token=" in hushgrid("token", site.operator.path).stdout
        for name in PARTIES:
            second = hushgrid(name, site.path / name, "--broker", mosquitto.url, status=2)
            assert "another hushgrid process" in second.stderr
        stack.stop("fleet")
        mosquitto.process.send_signal(signal.SIGSTOP)
        stack.stop("operator")
        mosquitto.kill()
        stack.wait(lambda: stack.problem("aggregator").startswith("no connection"))
        assert stack.metric("aggregator", "healthy") == 0
        stack.stop("aggregator")
        for name in PARTIES:
            lines = [json.loads(line) for line in stack.log(name).read_text().splitlines()]
            assert lines[-1]["message"] == "stopped"
            assert stack.token not in str(lines)
    private = [*site.path.glob("*/*.sqlite*"), *site.path.glob("*/*/*.sqlite*")]
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}


@pytest.mark.parametrize("name", PARTIES)
def test_sigterm_while_loading_libraries_is_a_clean_stop(site, mosquitto, name):
    with Stack(site, mosquitto) as stack:
        stack.start(name)
        process = psutil.Process(stack.processes[name].pid)
        stack.wait(lambda: any("numpy" in part.path for part in process.memory_maps()), 0.02)
        stack.stop(name)
        assert stack.log(name).read_text() == ""


def test_a_wrong_folder_shard_or_port_is_named(site, mosquitto, hushgrid):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for folder, options, cause in [
            (site.operator, [], "does not hold the aggregator's key"),
            (site.aggregator, ["--shard", "0/4"], "has 1 shard(s), not 4"),
            (site.aggregator, ["--listen", taken.getsockname()[1]], "cannot listen on"),
        ]:
            done = hushgrid(
                "aggregator", folder.path, "--broker", mosquitto.url, *options, status=2
            )
            assert cause in done.stderr


def test_logs_are_rationed_and_name_an_error_without_its_text():
    script = """
import logging
from hushgrid.services.process import start_logging
start_logging()
for _ in range(1000):
    try:
        int("a reading")
    except ValueError:
        logging.getLogger("library").exception("failed")
"""
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    lines = [json.loads(line) for line in log.splitlines()]
    assert 20 <= len(lines) <= 40  # A minute may have ended meanwhile.
    assert (lines[0]["error"], lines[0]["raised_at"]) == ("ValueError", "__main__:7")
    assert "a reading" not in log


def certify(folder, name, issuer=None):
    """Write NAME.crt and NAME.key. Without an issuer it is a CA."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = issuer or (subject, key)
    usage = x509.KeyUsage(True, *[False] * 4, not issuer, *[False] * 3)
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), x509.random_serial_number(),
        now - timedelta(days=1), now + timedelta(days=1),
    )  # fmt: skip
    for extension, critical in (
        (x509.BasicConstraints(not issuer, None), True),
        (usage, True),
        (x509.SubjectAlternativeName([x509.DNSName(name)]), False),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False),
    ):
        builder = builder.add_extension(extension, critical)
    certificate = builder.sign(issuer_key, SHA256())
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem.Encoding.PEM))
    for suffix, lock in (
        ("key", pem.NoEncryption()),
        ("locked", pem.BestAvailableEncryption(b"x")),
    ):
        text = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, lock)
        (folder / f"{name}.{suffix}").write_bytes(text)
    return subject, key


def test_tls_checks_the_broker_and_the_broker_checks_certificate_and_password(
    site, tmp_path, program, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    authority = certify(tmp_path, "ca")
    certify(tmp_path, "localhost", authority), certify(tmp_path, "client", authority)
    (tmp_path / "right").write_text("pä ss:@/word\r\n", newline="")
    (tmp_path / "wrong").write_text("guess")
    subprocess.run(
        [program("mosquitto_passwd"), "-c", "-b", "logins", "me", "pä ss:@/word"], check=True
    )
    port = free_port()
    settings = (
        f"user {psutil.Process().username()}", "password_file logins", f"listener {port} 127.0.0.1",
        "cafile ca.crt", "certfile localhost.crt", "keyfile localhost.key",
        "require_certificate true",
    )  # fmt: skip
    good = {
        "--broker": f"mqtts://me@localhost:{port}", "--password-file": "right",
        "--ca-file": "ca.crt", "--cert-file": "client.crt", "--key-file": "client.key",
    }  # fmt: skip
    with (
        Mosquitto(program("mosquitto"), tmp_path, *settings) as broker,
        Stack(site, broker) as stack,
    ):
        for changed, outcome in [
            ({}, "connected to mqtts://"),
            ({"--password-file": "wrong"}, "Not authorized"),
            ({"--ca-file": None}, "certificate verify failed"),
            ({"--broker": f"mqtts://me@127.0.0.1:{port}"}, "mismatch"),
            ({"--cert-file": None, "--key-file": None}, "no connection"),
        ]:
            options = (f"{name}={value}" for name, value in (good | changed).items() if value)
            stack.start("aggregator", *options)
            stack.wait(lambda: "mqtts://" in stack.log("aggregator").read_text())
            assert bool(stack.problem("aggregator")) == bool(changed)
            stack.stop("aggregator")
            log = stack.log("aggregator").read_text()
            assert outcome in log
            assert "word" not in log
            stack.log("aggregator").unlink()


@pytest.mark.parametrize(
    ("url", "files", "cause"),
    [
        ("mqtt://localhost", {"ca_file": "ca.crt"}, "certificates need TLS"),
        ("mqtt://localhost", {"password_file": "ca.crt"}, "needs a user"),
        ("mqtt://me@localhost", {"password_file": "ca.crt"}, "the password alone"),
        ("mqtts://localhost", {"ca_file": "ca.key"}, "cannot load"),
        ("mqtts://localhost", {"key_file": "ca.key"}, "needs --cert-file"),
        ("mqtts://localhost", {"cert_file": "ca.crt", "key_file": "ca.locked"}, "passphrase"),
    ],
)
def test_unusable_credentials_are_named(tmp_path, url, files, cause):
    certify(tmp_path, "ca")
    with pytest.raises(InputError, match=cause):
        BrokerOptions(url, **{option: tmp_path / name for option, name in files.items()}).resolve()
