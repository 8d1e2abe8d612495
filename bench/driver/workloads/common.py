"""Loads and shapes of workload that several suites use."""

from dataclasses import replace

from ..model import COST, Figure, Load, Side, Workload
from ..sides import (
    ACCELERATED,
    CEILING,
    CORE,
    FAST,
    FLOOD,
    INSERT_AND_NOTIFY,
    SIMPLE_SELECT,
    Api,
    sides,
)

EIGHT = replace(FLOOD, senders=8)
INSERTS = replace(FLOOD, senders=64, send=INSERT_AND_NOTIFY)
SIMPLE = replace(EIGHT, protocol="simple", send=SIMPLE_SELECT)
PACED = replace(EIGHT, mode="paced", rate=5000, listeners=1000, channels=1000, latency=True)
CHURN = replace(EIGHT, chores=4, chore="{listen}", chore_undo="{unlisten}")


def versus(name: str, title: str, load: Load, floor: float | None, api: Api = FAST) -> Workload:
    """Compare one API with core."""
    return Workload(name, title, sides(load, api, CORE), [Figure(api.name, "core", floor)])


def bounded(
    name: str, title: str, load: Load, core: float | None, ceiling: float | None = None
) -> Workload:
    """Compare fastnotify with core, and with the same statements without a notification."""
    figures = [Figure("fastnotify", "core", core), Figure("fastnotify", "ceiling", ceiling)]
    return Workload(name, title, sides(load, FAST, CORE, CEILING), figures)


def costing(name: str, title: str, load: Load, limit: float, setup: str = "") -> Workload:
    """Compare what unchanged statements cost with the library and without."""
    both = [replace(side, setup=setup) for side in sides(load, ACCELERATED, CORE)]
    figure = Figure("accelerated", "core", at_most=limit, metric=COST)
    return Workload(name, title, both, [figure], time_share=0.5)


def brief(workloads: list[Workload]) -> list[Workload]:
    """Give half of the time to each round."""
    return [replace(workload, time_share=0.5) for workload in workloads]


def pgbench(api: Api, load: Load, *arguments: str) -> Side:
    """Let pgbench send; the generator only listens."""
    return replace(api.side(replace(load, senders=0)), method="pgbench", pgbench=arguments)


def against_other(workload: Workload) -> Workload:
    """Compare the side that a workload is about with the same on another checkout's library."""
    side = next(side for side in workload.sides if side.name == workload.figures[0].side)
    metrics = dict.fromkeys(f.metric for f in workload.figures if f.side == side.name)
    return replace(
        workload,
        sides=[side, replace(side, name="other", other_checkout=True)],
        figures=[Figure(side.name, "other", metric=metric) for metric in metrics],
    )
