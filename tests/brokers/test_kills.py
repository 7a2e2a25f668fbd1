"""Kills under load on each broker. KILLS=100 makes the runs long.

Where the broker itself loses messages at the instant of a close, the subscriber stops under load
as well, but its connection stays open until the sensors pause, as when its machine loses power.
"""

import asyncio
import os
import random
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack

from streamhmm.mqtt import connect
from streamhmm.protocol.messages import Outgoing
from tests.support.aedes import Aedes
from tests.support.brokers import Mosquitto
from tests.support.daemons import eventually
from tests.support.engines import payloads as results
from tests.support.forks import Daemon
from tests.support.links import payloads, send
from tests.support.nats import Nats
from tests.support.sessions import Session
from tests.support.traffic import MODEL, Traffic

KILLS = int(os.environ.get("KILLS", "6"))
STREAMS = 5


async def cut_off_again_and_again(broker, config, payload_of):
    """Gives what was sent, and the session that took it."""
    session, sent, chance = Session(config), [], random.Random(0)

    def more(count):
        numbers = range(len(sent), len(sent) + count)
        sent.extend(Outgoing(f"s/{n % STREAMS}", payload_of(n), 1) for n in numbers)
        return sent[-count:]

    async def keep_sending():
        async with connect(config) as sender:
            while not done.is_set():
                async with may_send:
                    if len(sent) < len(session.kept) + 500:  # within Mosquitto's default queue
                        sender.publish(more(chance.randint(1, 20)))
                        await sender.flush()
                await asyncio.sleep(chance.choice([0, 0.005]))

    # aedes hangs up if we acknowledge a message that it was just about to send a second time.
    is_aedes, done, may_send = isinstance(broker, Aedes), asyncio.Event(), asyncio.Lock()
    async with session.connected():
        await send(config, more(10 * STREAMS))
        await session.take_until(len(sent))
    sending = asyncio.create_task(keep_sending())
    for _ in range(3 * KILLS):
        async with AsyncExitStack() as afterwards, session.connected(may_fail=is_aedes) as link:
            await session.take_until(len(session.kept) + chance.randrange(60))
            if chance.random() < 0.7:
                await session.take(acknowledge=False)
            if chance.random() < 0.5:
                await link.receive(0.02)  # read, and never written down
            if broker.loses_at_a_close:
                await afterwards.enter_async_context(may_send)
                afterwards.push_async_callback(asyncio.sleep, 0.05)
                await asyncio.sleep(0.1)
    done.set()
    await sending
    async with session.connected():
        await session.take_until(len(sent))
        while await session.take(timeout=2.5 if isinstance(broker, Nats) else 0.3):
            pass
    assert session.received > len(session.kept) or len(session.kept) > len(sent)
    assert (session.redeliveries.dropped, session.redeliveries.rollbacks) == (0, 0)
    return sent, session


async def test_readings_that_differ_come_once_each(broker, config):
    sent, session = await cut_off_again_and_again(broker, config, lambda number: b"%d" % number)
    assert Counter(payloads(session.kept)) == Counter(payloads(sent))


async def test_equal_readings_are_never_lost(broker, config):
    sent, session = await cut_off_again_and_again(
        broker, config, lambda number: b"%d" % (number // 7 % 2)
    )
    kept, wanted = (Counter((m.topic, m.payload) for m in each) for each in (session.kept, sent))
    assert kept == wanted if isinstance(broker, Mosquitto) else kept >= wanted


class DifferentReadings(Traffic):
    def reading(self, number, step):
        return round(2 * (step // 7 % 3) + step / 1e6, 6)


def test_a_killed_daemon_makes_one_step_of_each_reading(tmp_path, broker, config):
    daemon = Daemon(tmp_path, broker.url, model=MODEL, broker=f'client_id = "{config.client_id}"')
    traffic, chance = DifferentReadings(broker, STREAMS), random.Random(0)
    watcher = broker.client()
    watcher.subscribe("streamhmm/d/+/estimate", qos=0)

    def has_all(stream):
        steps = [each["step"] for each in results(watcher.messages[-500:], "estimate", stream)]
        return max(steps, default=0) + 1 >= len(traffic.sent[stream])

    try:
        daemon.start()
        traffic.send(10)
        eventually(lambda: all(map(has_all, traffic.sent)))
        assert daemon.stop() == 0
        for kill in range(KILLS):
            point = ("before Link.acknowledge", "before Store.append", None)[kill % 3]
            with traffic.flowing(pause=0.002):
                if point and not broker.loses_at_a_close:
                    daemon.start(wait=False, doom=f"{point} {chance.randint(5, 20)}")
                    daemon.process.wait(60)
                else:
                    daemon.start()
                    time.sleep(chance.uniform(0, 0.1))
                    daemon.process.send_signal(
                        signal.SIGSTOP if broker.loses_at_a_close else signal.SIGKILL
                    )
                    time.sleep(0.02)
            time.sleep(0.1 * broker.loses_at_a_close)
            daemon.kill()
            assert daemon.process.wait() == -signal.SIGKILL
            time.sleep(0.05 * broker.loses_at_a_close)
        daemon.start()
        traffic.send()
        eventually(lambda: all(map(has_all, traffic.sent)))
        time.sleep(2.5 * isinstance(broker, Nats))  # for repeats that are yet to come
        counts = {stream: sum(map(len, each.values())) for stream, each in traffic.paths().items()}
        assert counts == {stream: len(readings) for stream, readings in traffic.sent.items()}
        assert not daemon.events("dropped")
    finally:
        daemon.kill()
