"""A side with its server and its connections."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .generator import Generator
from .model import BenchError, Load, Sample, Side
from .servers import Server, output_of
from .sides import EMPTY_TABLES

PGBENCH_SCALE = 4


@dataclass(frozen=True)
class Plan:
    """How long to measure, and with what."""

    generator: Path
    seconds: float
    rounds: int
    during: str | None


class Runner:
    """A side with its server and connections."""

    def __init__(self, side: Side, server: Server, plan: Plan, cleanup: ExitStack) -> None:
        """Start to connect."""
        self.side = side
        self.server = server
        self.program = plan.generator
        self.cleanup = cleanup
        self.script = plan.generator.with_name("pgbench.sql")
        if side.server != "redis":
            server.sql(f"{EMPTY_TABLES}; {side.setup}")
            server.wait_for_standby()
        self.generator = self.start(side.load)
        self.stuck = self.start(side.stuck.load) if side.stuck else None
        self.pids: dict[str, list[int]] = {}
        self.pgbench_rate = 0.0

    def start(self, load: Load) -> Generator:
        """Start a generator on this side's server.  It ends with the workload at the latest."""
        generator = Generator(self.program, load, self.server)
        self.cleanup.callback(generator.kill)
        return generator

    def warm_up(self, seconds: float) -> None:
        """Wait for the connections, and run enough to fill caches and settle plans."""
        self.pids = self.generator.backends()
        if self.stuck and self.side.stuck:
            self.stuck.backends()
            self.stuck.ask("hold", count=self.side.stuck.count)
            output_of(["sync", "-f", self.server.log])
        if self.side.method == "pgbench":
            if not self.side.load.send and not self.server.has_pgbench_tables:
                output_of(self.server.client("pgbench", "-iq", f"-s{PGBENCH_SCALE}"))
                self.server.sql("CHECKPOINT")
                self.server.has_pgbench_tables = True
            self.run_pgbench("-T1")
        elif self.side.method not in ("counted", "stuck", "in_server"):
            self.generator.ask("run", seconds)

    def finish(self) -> None:
        """Count the stuck listener's backlog too, and make sure that nothing more arrives."""
        if self.stuck:
            self.stuck.ask("drain")
            self.stuck.finish()
        self.generator.finish()

    def run_pgbench(self, duration: str) -> Sample:
        """Run pgbench, and add the time until its last notification has arrived."""
        command = self.server.client("pgbench", "-n", duration, *self.side.pgbench)
        if self.side.load.send:
            self.script.write_text(self.side.load.send)
            command += ["-f", self.script]
        report = output_of(command, self.side.load.settings)
        found = re.search(r"actually processed: (\d+).*tps = ([\d.]+)", report, re.DOTALL)
        if not found:
            raise BenchError(f"pgbench printed no rate: {report}")
        sent, self.pgbench_rate = int(found[1]), float(found[2])
        rest = self.generator.ask("expect", count=sent)["seconds"] if self.side.load.send else 0
        return {"sent": sent, "seconds": sent / self.pgbench_rate + rest}
