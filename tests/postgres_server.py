"""A throwaway PostgreSQL server on loopback, for tests and benchmarks."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg


def find_programs():
    """Return the folder that holds `initdb` and `postgres`, or None."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in reversed(found) if path), None)


class Postgres:
    """`with Postgres() as server:` then `server.new_database()` gives a URL.

    Without `fsync`, commits outlive the server's crash but not the machine's.
    """

    def __init__(self, fsync=False):
        self._fsync = fsync
        self._programs = find_programs()
        self._folder = Path(tempfile.mkdtemp(prefix="hushgrid-postgres-"))
        self._password = secrets.token_hex(16)
        # PostgreSQL refuses to run as root.
        self._as_user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.__exit__)
            (self._folder / "password").write_text(self._password)
            if self._as_user:
                for path in (self._folder, self._folder / "password"):
                    shutil.chown(path, "nobody")
            options = "-D data -U hushgrid -A scram-sha-256 --pwfile password -E UTF8 --no-locale"
            subprocess.run(
                [self._programs / "initdb", *options.split(), "--no-sync"],
                cwd=self._folder, stdout=subprocess.DEVNULL, check=True, **self._as_user,
            )  # fmt: skip
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        log = self._folder / "log"
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        options += ["-c", f"fsync={self._fsync}"]
        with log.open("a") as output:
            self._process = subprocess.Popen(
                [self._programs / "postgres", *options],
                cwd=self._folder, stdout=output, stderr=output, **self._as_user,
            )  # fmt: skip
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(self._url("postgres")).close()
            time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")

    def stop(self):
        """Stop as a crash would, without a checkpoint."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def new_database(self):
        name = f"db_{secrets.token_hex(6)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://hushgrid:{self._password}@127.0.0.1:{self.port}/{name}"
