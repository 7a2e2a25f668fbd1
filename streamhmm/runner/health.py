"""What the running service shows of itself, to its metrics, probes and page."""

import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Health:
    started: float = field(default_factory=time.time)
    broker_problem: str | None = "not connected yet"  # None once subscribed
    store_problem: str | None = None
    reload_problem: str | None = None

    received: int = 0
    published: int = 0
    redelivered: int = 0  # recognised by packet id, and not counted again
    dropped_by_broker: int = 0
    estimates_replaced: int = 0
    refused_by_broker: int = 0
    connections: int = 0
    sessions_lost: int = 0

    @property
    def is_healthy(self) -> bool:
        """A lost broker is not our illness, and a restart would not cure it."""
        return self.store_problem is None

    @property
    def is_ready(self) -> bool:
        return self.is_healthy and self.broker_problem is None
