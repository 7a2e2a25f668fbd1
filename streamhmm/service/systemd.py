"""Telling systemd that we are up and still alive. Elsewhere this does nothing."""

import asyncio
import os
import socket
from contextlib import suppress

from streamhmm.runner.health import Health


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.setblocking(False)
            sender.sendto(message.encode(), address.replace("@", "\0", address.startswith("@")))


async def report(health: Health) -> None:
    """Readiness waits for the first subscription. The watchdog shows that the loop still turns."""
    if "NOTIFY_SOCKET" not in os.environ:
        return
    interval = int(os.environ.get("WATCHDOG_USEC", 15_000_000)) / 3e6
    while not health.connections:
        # A broker that is not up yet is no reason to be killed.
        notify(f"EXTEND_TIMEOUT_USEC=90000000\nSTATUS={health.broker_problem}")
        await asyncio.sleep(0.2)
    notify("READY=1")
    while True:
        notify(f"WATCHDOG=1\nSTATUS={health.store_problem or health.broker_problem or 'decoding'}")
        await asyncio.sleep(interval)
