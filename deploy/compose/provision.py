"""Set up the compose stack's volumes: keys, roster, logins and compiled kernels.

Each step is skipped if its result is there, so this can run at every start, or be interrupted.
"""

import base64
import hashlib
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

from hushgrid.provisioning.site import Site
from hushgrid_meter.noise import draw_noise
from hushgrid_protocol.paillier import warm_up
from hushgrid_protocol.periods import period_around
from hushgrid_protocol.storage import write_file
from hushgrid_protocol.units import find_zone, format_time

SITE = Site(Path("/site"))
BROKER = Path("/broker")
DATABASE_PASSWORD = Path("/database-login/password")
LOGINS = {
    "aggregator": SITE.aggregator,
    "operator": SITE.operator,
    "fleet": SITE.fleet,
    "meter": SITE.meter(1),
}
_PBKDF2_ROUNDS = 101  # Mosquitto's default. The passwords are random, so more would add nothing.


def hushgrid(command: str, *arguments: str) -> None:
    """Run a command without HUSHGRID_METERS, which both `init` and `enroll` would take."""
    settings = {name: value for name, value in os.environ.items() if name != "HUSHGRID_METERS"}
    if status := subprocess.call(["hushgrid", command, SITE.path, *arguments], env=settings):
        sys.exit(status)


def set_up_deployment() -> None:
    if not SITE.aggregator.deployment_file.exists():
        if any(folder.deployment_file.exists() for folder in LOGINS.values()):
            sys.exit("The aggregator's volume is empty; see Backup in docs/operating.md.")
        zone = find_zone(os.environ.get("HUSHGRID_TIMEZONE", "UTC"))
        monday_s, _ = period_around(int(time.time()), "week", zone)
        os.environ.setdefault("HUSHGRID_START", format_time(monday_s))
        hushgrid("init")
    if len(SITE.epochs()) == 1:
        hushgrid("enroll", "--name", "raspberry-pi")
    if len(SITE.epochs()) == 2:
        hushgrid("enroll", "--meters", os.environ["HUSHGRID_METERS"])
    for name, folder in LOGINS.items():
        if not folder.identity_file.exists():
            sys.exit(f"The {name}'s volume is empty; see Backup in docs/operating.md.")


def password(path: Path) -> bytes:
    if not path.exists():
        write_file(path, secrets.token_hex(24).encode())
    return path.read_bytes()


def set_up_broker() -> None:
    """Each party keeps its own password. The broker gets hashes, in `mosquitto_passwd`'s form."""
    lines = []
    for user, folder in LOGINS.items():
        secret, salt = password(folder.path / "broker-password"), secrets.token_bytes(12)
        digest = hashlib.pbkdf2_hmac("sha512", secret, salt, _PBKDF2_ROUNDS)
        fields = (base64.b64encode(field).decode() for field in (salt, digest))
        lines.append(f"{user}:$7${_PBKDF2_ROUNDS}${'$'.join(fields)}\n")
    write_file(BROKER / "passwords", "".join(lines).encode(), replace=True)
    for name in ("mosquitto.conf", "acl"):
        write_file(BROKER / name, Path(__file__).with_name(name).read_bytes(), replace=True)


def set_up_database() -> None:
    secret = password(DATABASE_PASSWORD)
    DATABASE_PASSWORD.chmod(0o640)  # PostgreSQL runs as another user, in our group.
    write_file(SITE.operator.path / "pgpass", b"postgres:*:*:hushgrid:" + secret, replace=True)


def compile_kernels() -> None:
    """Fill the volume that the services read, so that a small one never has to compile."""
    warm_up()
    settings = SITE.deployment.settings
    for noise in (settings.noise, *settings.classes.values()):
        draw_noise(noise, settings.interval_s, settings.alpha, (2, 2))


if __name__ == "__main__":
    set_up_deployment()
    set_up_broker()
    if "--postgres" in sys.argv:
        set_up_database()
    compile_kernels()
