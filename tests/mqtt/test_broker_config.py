import pydantic
import pytest

from streamhmm.config.broker import BrokerConfig


@pytest.mark.parametrize(
    ("url", "address", "path"),
    [
        (" MQTT://Hub/ ", "mqtt://hub:1883", None),
        ("mqtts://[::1]", "mqtts://[::1]:8883", None),
        ("ws://hub", "ws://hub:80", "/mqtt"),
        ("wss://ann:s3cret@hub/a?token=s3cret", "wss://hub:443", "/a?token=s3cret"),
    ],
)
def test_urls(url, address, path):
    config = BrokerConfig(url=url)
    assert (config.address, config.websocket_path) == (address, path)
    assert "s3cret" not in f"{config} {config!r}"


def test_a_login_leaves_the_url():
    config = BrokerConfig(url="mqtt://ann:a%2Fb@c@hub:1", protocol=5)
    assert (config.url, config.username, config.protocol) == ("mqtt://hub:1", "ann", "5")
    assert config.password.get_secret_value() == "a/b@c"


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"url": "hub:1883"}, "must start with"),
        ({"url": "s3cret:x@hub"}, "must start with"),
        ({"url": "mqtt://"}, "needs a host"),
        ({"url": "mqtt://::1"}, "brackets"),
        ({"url": "mqtt://a..b"}, "malformed host"),
        ({"url": "mqtt://ann:s3cret/x@hub"}, "%2F"),
        ({"url": "ws://ann:12/s3cret@hub"}, "%2F"),
        ({"url": "ws://hub/?s3cret\udcff"}, "cannot be printed"),
        ({"url": "mqtt://hub/topic"}, "has a path"),
        ({"url": "mqtt://ann:s3cret@hub", "password": "s3cret"}, "also given"),
        ({"password": "s3cret"}, "needs a username"),
        ({"username": "ann", "password": "s3cret", "password_file": "p"}, "not both"),
        ({"ca_file": "ca.crt"}, "mqtts://"),
        ({"url": "mqtts://hub", "key_file": "k"}, "needs a cert_file"),
        ({"url": "mqtt://0.0.0.0", "embedded": True}, "username and a password"),
        ({"url": "mqtts://localhost", "embedded": True}, "no TLS"),
        ({"embedded": True, "protocol": 5}, "speaks only"),
        ({"keepalive": "1d"}, "from 1s"),
        ({"client_id": "a\0"}, "control character"),
    ],
)
def test_mistakes_are_named_without_the_secret(table, cause):
    with pytest.raises(pydantic.ValidationError, match=cause) as caught:
        BrokerConfig(**table)
    assert "s3cret" not in str(caught.value)
