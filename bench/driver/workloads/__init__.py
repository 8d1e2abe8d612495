"""The workloads with their targets, grouped in suites."""

from .common import against_other
from .costs import COSTS
from .durable import DURABLE
from .history import HISTORY
from .like_core import (
    DROP_IN,
    FAN_OUTS,
    INSERT_64,
    PINGPONG_IDLE,
    SENDERS,
    SENDERS_64,
    SWEEPS,
    TABLE,
    WIDE,
)
from .many_channels import MANY_CHANNELS
from .special import BACKLOG, FEATURES, PER_SEND, SCALING, SPACE, STANDBY
from .tenants import TENANTS

__all__ = ["SUITES", "WORKLOADS", "against_other"]

SUITES = {
    "table": TABLE,
    "senders": SENDERS,
    "fanouts": FAN_OUTS,
    "engine": [PINGPONG_IDLE, SENDERS_64, INSERT_64],
    "drop-in": DROP_IN,
    "costs": COSTS,
    "sweeps": SWEEPS,
    "wide": WIDE,
    "backlog": [*BACKLOG, *MANY_CHANNELS],
    "space": SPACE,
    "features": FEATURES,
    "durable": DURABLE,
    "history": HISTORY,
    "tenants": TENANTS,
    "scaling": SCALING,
    "per-send": PER_SEND,
    "standby": STANDBY,
}
WORKLOADS = {workload.name: workload for suite in SUITES.values() for workload in suite}
