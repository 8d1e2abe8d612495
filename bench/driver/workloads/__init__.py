"""The workloads with their targets, grouped in suites."""

from .like_core import (
    BESIDE_REDIS,
    DROP_IN,
    INSERT_64,
    PINGPONG_IDLE,
    SENDERS_64,
    SWEEPS,
    TABLE,
    WIDE,
)
from .special import BACKLOG, FEATURES, SCALING, STANDBY

SUITES = {
    "table": TABLE,
    "engine": [PINGPONG_IDLE, SENDERS_64, INSERT_64],
    "drop-in": DROP_IN,
    "sweeps": SWEEPS,
    "wide": WIDE,
    "redis": BESIDE_REDIS,
    "backlog": BACKLOG,
    "features": FEATURES,
    "scaling": SCALING,
    "standby": STANDBY,
}
WORKLOADS = {workload.name: workload for suite in SUITES.values() for workload in suite}
