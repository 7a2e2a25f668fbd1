"""The shipped washer, and a wash as its plug reports it."""

import random

from tests.support.engines import Rig
from tests.support.needs import ROOT

MODEL = (ROOT / "config/models/washer.toml").read_text()
CONFIG = (ROOT / "config/washer.toml").read_text().replace("decoders.washer", "decoders.d")
TOPIC = "zigbee2mqtt/1"


def washer():
    return Rig(CONFIG, MODEL)


def wash(minutes, seed=0):
    """A reading every 10 s, with dips to nothing, and then the last."""
    chance = random.Random(seed)
    powers = [0 if n % 17 == 9 else chance.choice([12, 90, 210, 1900]) for n in range(6 * minutes)]
    return [{"power": power} for power in (*powers, 0)]
