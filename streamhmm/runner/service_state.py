"""What the parts of a running service share."""

from dataclasses import dataclass, field

from streamhmm.config.service import Config
from streamhmm.config.setup import Setup
from streamhmm.engine.engine import Engine
from streamhmm.outputs.results import Observer
from streamhmm.runner.health import Health


@dataclass(eq=False)
class ServiceState:
    config: Config
    setup: Setup
    engines: list[Engine] = field(default_factory=list)  # one, or a cluster worker's partitions
    observers: list[Observer] = field(default_factory=list)  # shared by every engine
    health: Health = field(default_factory=Health)
