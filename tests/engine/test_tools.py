"""What the tools rely on in the engine."""

from streamhmm.engine.engine import Engine
from streamhmm.protocol.messages import Incoming
from tests.support.engines import GAUSSIANS, START, Rig, config_text, payloads, setup_of


def test_a_ping_is_answered_and_changes_nothing():
    rig = Rig(topic="#").send("ping 7", topic="streamhmm/d/$ping/command")
    (pong,) = rig.published
    assert (pong.topic, pong.payload) == ("streamhmm/pong", b'{"token":"7"}')
    assert rig.send(pong.payload, topic=pong.topic).published == [pong]
    assert len(rig.engine.runtimes["d"].streams) == 0


def test_a_key_with_a_dot_is_found_beside_its_first_part():
    rig = Rig(model=GAUSSIANS, input='field = "pm2.5"').send({"pm2": 0, "pm2.5": 10})
    assert rig.beliefs() == [0]


def test_messages_that_share_a_time_are_not_all_held_at_once():
    recording = ((START, Incoming("s/1", b"a")) for _ in range(10_000))
    batches = Engine(setup_of(config_text())).run(recording)
    sizes = [len(payloads(batch, "estimate")) for batch in batches]
    assert sum(sizes) == 10_000 and max(sizes) < 5000
