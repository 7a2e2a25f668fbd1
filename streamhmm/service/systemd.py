"""Telling systemd that we are up and still alive. Elsewhere this does nothing."""

import asyncio
import os
import socket
from contextlib import suppress

from streamhmm.runner.health import Health

_BEFORE_FIRST_ATTEMPT = Health().broker_problem
_STATUS_SECONDS = 2.0


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.setblocking(False)
            sender.sendto(message.encode(), address.replace("@", "\0", address.startswith("@")))


async def report(health: Health) -> None:
    """The start ends with the first attempt to connect, so an absent broker holds up no boot.

    That attempt follows the store's recovery. The watchdog shows that the loop still turns.
    """
    if "NOTIFY_SOCKET" not in os.environ:
        return
    interval = min(int(os.environ.get("WATCHDOG_USEC", 15_000_000)) / 3e6, _STATUS_SECONDS)
    while health.broker_problem == _BEFORE_FIRST_ATTEMPT:
        notify(f"STATUS={health.store_problem or 'recovering the store, and connecting'}")
        await asyncio.sleep(0.2)
    notify("READY=1")
    while True:
        waiting = health.broker_problem and f"waiting for the broker: {health.broker_problem}"
        notify(f"WATCHDOG=1\nSTATUS={health.store_problem or waiting or 'decoding'}")
        await asyncio.sleep(interval)
