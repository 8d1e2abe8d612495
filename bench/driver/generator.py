"""Builds the load generator and talks to it."""

import json
import os
import select
import subprocess
from dataclasses import asdict
from pathlib import Path

from .model import BenchError, Load, Sample
from .servers import COMPILE, Server, clean_environment, output_of

SOURCES = Path(__file__).resolve().parent.parent / "load"


def build_generator(directory: Path) -> Path:
    """Compile the generator into a directory."""
    program = directory / "load"
    libpq = output_of(["pkg-config", "--cflags", "--libs", "libpq"]).split()
    output_of([*COMPILE, *sorted(SOURCES.glob("*.c")), "-o", program, *libpq])
    return program


def arguments(load: Load, server: Server) -> list[str]:
    """Turn a load into the generator's options."""
    options = asdict(load)
    transport = options.pop("transport")
    listen_server = server.standby if options.pop("on_standby") and server.standby else server
    for name, target in (("address", server), ("listen_address", listen_server)):
        reached = target.pooler if transport == "pooled" and target.pooler else target
        options[name] = reached.socket if transport == "unix" else reached.port
    options["tls"] = transport in ("tls", "pooled")
    return [f"{name}={int(v) if isinstance(v, bool) else v}" for name, v in options.items()]


class Generator:
    """A generator process.  It starts to connect at once; call backends() first."""

    def __init__(self, program: Path, load: Load, server: Server) -> None:
        """Start the process."""
        self.process = subprocess.Popen(
            [program, *arguments(load, server)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=clean_environment(),
        )

    def tell(self, command: str, seconds: float = 0, count: int = 0) -> None:
        """Start a command."""
        assert self.process.stdin
        try:
            os.write(self.process.stdin.fileno(), f"{command} {seconds} {count}\n".encode())
        except BrokenPipeError:
            self.finish()

    def has_reply(self, timeout: float) -> bool:
        """Wait a moment for the reply."""
        assert self.process.stdout
        return bool(select.select([self.process.stdout], [], [], timeout)[0])

    def _read_line(self) -> str:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            self.finish()
        return str(line)

    def backends(self) -> dict[str, list[int]]:
        """Wait for the connections, and return the pids of the senders and the listeners."""
        return dict(json.loads(self._read_line()))

    def reply(self) -> Sample:
        """Wait for the reply."""
        return dict(json.loads(self._read_line()))

    def ask(self, command: str, seconds: float = 0, count: int = 0) -> Sample:
        """Run a command to its end."""
        self.tell(command, seconds, count)
        return self.reply()

    def finish(self) -> None:
        """End the process, and raise if it miscounted."""
        _, errors = self.process.communicate()
        if self.process.returncode != 0:
            raise BenchError(
                errors.strip() or f"the generator ended with {self.process.returncode}"
            )

    def kill(self) -> None:
        """End the process, whatever it is doing."""
        self.process.kill()
        self.process.wait()
