import secrets

import pytest

from streamhmm.config.broker import BrokerConfig
from tests.support.aedes import Aedes
from tests.support.brokers import Mosquitto
from tests.support.nats import Nats
from tests.support.rabbitmq import RabbitMQ

_MAKERS = {
    "mosquitto": Mosquitto,
    "mosquitto-default": lambda: Mosquitto(max_queued_messages=None),
    "mosquitto-2.1": lambda: Mosquitto(command="mosquitto-2.1"),
    "aedes": Aedes,
    "nats": lambda: Nats(ack_wait="2s"),
    "nats-newer": lambda: Nats(ack_wait="2s", newer=True),
}


@pytest.fixture(scope="session")
def rabbitmq():
    """It takes seconds to start, so its tests share it."""
    with RabbitMQ() as running:
        yield running


@pytest.fixture(params=[*_MAKERS, "rabbitmq"])
def broker(request):
    if request.param == "rabbitmq":
        shared = request.getfixturevalue("rabbitmq")
        yield shared
        shared.close_clients()
    else:
        with _MAKERS[request.param]() as running:
            yield running


@pytest.fixture
def config(broker):
    return BrokerConfig(url=broker.url, client_id=f"test-{secrets.token_hex(4)}")
