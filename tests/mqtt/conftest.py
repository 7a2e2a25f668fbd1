import pytest

from streamhmm.config.broker import BrokerConfig
from tests.support.brokers import Mosquitto


@pytest.fixture(params=["5", "3.1.1"])
def protocol(request):
    return request.param


@pytest.fixture
def broker():
    with Mosquitto(persistence=True) as running:
        yield running


@pytest.fixture
def config(broker, protocol):
    return BrokerConfig(url=broker.url, protocol=protocol)
