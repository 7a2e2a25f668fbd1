import pytest

from streamhmm.mqtt import Refusals, connect
from streamhmm.mqtt.errors import LinkError
from streamhmm.protocol.messages import Outgoing
from tests.support.links import ACCEPTED, read_packet, scripted_broker

SMALL, LARGE = Outgoing("a/b", bytes(10), 1), Outgoing("a/b", bytes(1000), 1)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def refusing(message, clock):
    refusals = Refusals(clock)
    refusals.taken(SMALL)
    for _ in range(2):
        assert not refusals.is_refused(message)
        refusals.hung_up([message], alone=message)
    assert refusals.is_refused(message)
    return refusals


def test_a_refusal_covers_only_what_is_like_it_and_lasts_an_hour():
    clock = Clock()
    assert not refusing(LARGE, clock).is_refused(SMALL)
    assert not refusing(Outgoing("denied", b"1"), clock).is_refused(SMALL)
    refusals = refusing(Outgoing("back yard", b"1"), clock)
    assert refusals.is_refused(Outgoing("front yard", b"")) and not refusals.is_refused(SMALL)
    clock.now += 3600
    assert not refusals.is_refused(Outgoing("back yard", b"1"))


def test_only_a_broker_that_stays_up_and_keeps_hanging_up_starts_a_search():
    clock = Clock()
    refusals = Refusals(clock)
    for _ in range(5):
        refusals.hung_up([SMALL], None)
        refusals.unreachable()
    for _ in range(3):
        assert not refusals.is_searching
        refusals.hung_up([SMALL], None)
    assert refusals.is_searching and refusals.is_suspect(SMALL)
    clock.now += 600
    assert not refusals.is_searching


async def test_a_broker_that_takes_nothing_gets_no_message_blamed():
    async def script(reader, writer):
        writer.write(ACCEPTED)
        await read_packet(reader)
        writer.transport.abort()

    refusals = Refusals()
    async with scripted_broker(script) as config:
        for _ in range(10):
            with pytest.raises(LinkError):
                async with connect(config, refusals=refusals) as link:
                    link.publish([SMALL])
                    await link.flush()
            assert link.confirmed == link.rejected == 0
