"""A real Mosquitto on a free loopback port, for tests and benchmarks."""

import socket
import subprocess
import time

from hushgrid.embedded_broker import free_port


class Mosquitto:
    """`settings` are further lines of mosquitto.conf. It can be killed and started again."""

    def __init__(self, program, folder, *settings):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        config = folder / f"mosquitto-{self.port}.conf"
        lines = [f"listener {self.port} 127.0.0.1", "allow_anonymous true", "set_tcp_nodelay true"]
        config.write_text("\n".join([*lines, "log_dest none", *settings, ""]))
        self._command = [program, "-c", str(config)]

    def start(self):
        self.process = subprocess.Popen(self._command)
        for _ in range(1000):
            assert self.process.poll() is None, "Mosquitto did not start"
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.01)
        raise TimeoutError("Mosquitto does not listen")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
