"""Checks that the includes in src/ run downwards only, and that no modules form a cycle."""

import graphlib
import re
import sys
from pathlib import Path

# From the bottom.  docs/internals.md says what each is for.
LAYERS = [
    "base",
    "tables",
    "store",
    "privilege",
    "send",
    "consumer",
    "durable",
    "subscription",
    "group",
    "courier",
    "session",
    "standby",
    "watch",
    "sql",
    "hooks",
    "wiring",
]

# The modules that are not in a folder.
AT_THE_TOP = {
    "shmem_dir": "store",
    "latch_wakeup": "store",
    "fastnotify": "wiring",
}


def layer_of(module: str) -> str:
    return AT_THE_TOP.get(module, module.split("/")[0])


def read_includes(source: Path) -> dict[str, set[str]]:
    """Returns the modules that each module includes.  A module is a .c file with its header."""
    includes: dict[str, set[str]] = {}
    for path in sorted(source.rglob("*.[ch]")):
        module = str(path.relative_to(source).with_suffix(""))
        names = re.findall(r'^#\s*include "(.*)\.h"', path.read_text(), re.MULTILINE)
        ours = {name for name in names if (source / f"{name}.h").exists()}
        includes.setdefault(module, set()).update(ours - {module})
        if any(".." in name or (path.parent / f"{name}.h").exists() for name in set(names) - ours):
            includes[module].add("a header by a path that is not relative to src/")
    return includes


def find_problems(includes: dict[str, set[str]]) -> list[str]:
    rank = {layer: i for i, layer in enumerate(LAYERS)}
    problems = [f"{module} is in no layer" for module in includes if layer_of(module) not in rank]
    for module, others in includes.items():
        for other in sorted(others):
            if other not in includes:
                problems.append(f"{module} includes {other}")
            elif rank.get(layer_of(other), 0) > rank.get(layer_of(module), len(rank)):
                problems.append(f"{module} includes {other}, which is in a higher layer")
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        problems.append("these modules include each other: " + ", ".join(error.args[1]))
    return problems


if __name__ == "__main__":
    sys.exit("\n".join(find_problems(read_includes(Path(sys.argv[1])))) or None)
