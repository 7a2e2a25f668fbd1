import asyncio
import json
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

from streamhmm.config.broker import BrokerConfig
from streamhmm.errors import InputError
from streamhmm.mqtt import LinkError, check_credentials, connect
from streamhmm.mqtt.errors import from_socket_error
from streamhmm.protocol.messages import Outgoing
from tests.support.brokers import Certificates, Mosquitto, free_port
from tests.support.links import collect, numbered, payloads, saying, scripted_broker
from tests.support.nats import Nats
from tests.support.needs import program


async def assert_works(config, extra=()):
    messages = [*numbered("s", 30), *extra]
    async with connect(config) as link:
        await link.subscribe(["s"])
        link.publish(messages)
        assert payloads(await collect(link, len(messages))) == payloads(messages)
        return link.protocol


async def failure(config, **options):
    with pytest.raises(LinkError) as caught:
        async with connect(config, **options):
            pass
    return caught.value


@pytest.mark.parametrize("websockets", [False, True])
@pytest.mark.parametrize("security", [None, "tls", "client_certificates"])
async def test_every_transport(protocol, websockets, security):
    keys = {None: [], "tls": ["ca_file"]}.get(security, ["ca_file", "cert_file", "key_file"])
    with Mosquitto(websockets=websockets, **({security: True} if security else {})) as broker:
        files = {key: getattr(broker.certificates, key) for key in keys}
        config = BrokerConfig(url=broker.url, protocol=protocol, **files)
        # Mosquitto 2.0.11 takes a tenth of a second for each 4 kB that crosses a WebSocket.
        large = [Outgoing("s", b"x" * (20_000 if websockets else 900_000), 1)]
        assert await assert_works(config, large) == protocol


async def test_logins(protocol, tmp_path):
    (saved := tmp_path / "password").write_bytes("\ufeffs3/cré t\r\n".encode())
    with Mosquitto(users={"ann": "s3/cré t"}) as broker:
        base = {"url": broker.url, "protocol": protocol}
        await assert_works(BrokerConfig(**base, username="ann", password="s3/cré t"))
        await assert_works(BrokerConfig(**base, username="ann", password_file=saved))
        url = broker.url.replace("//", "//ann:s3%2Fcr%C3%A9%20t@")
        await assert_works(BrokerConfig(url=url, protocol=protocol))
        for login in ({}, {"username": "ann", "password": "s3wrong"}):
            error = await failure(BrokerConfig(**base, **login))
            assert error.refused and "check username" in str(error) and "s3" not in str(error)


@pytest.mark.parametrize("websockets", [False, True])
async def test_certificates_are_verified(protocol, websockets, tmp_path):
    stranger = Certificates(tmp_path)
    with Mosquitto(client_certificates=True, websockets=websockets) as broker:
        ours = {"ca_file": broker.certificates.ca_file}
        foreign = {"cert_file": stranger.cert_file, "key_file": stranger.key_file}
        for settings, cause in [
            ({}, "not trusted"),
            ({"ca_file": stranger.ca_file}, "not trusted"),
            ({**ours, "url": broker.url.replace("127.0.0.1", "localhost")}, "mismatch"),
            (ours, "check cert_file"),
            ({**ours, **foreign}, "check cert_file"),
        ]:
            config = BrokerConfig(**{"url": broker.url, **settings}, protocol=protocol)
            for _ in range(5):  # A broker's hang-up can overtake its alert, and we then try again.
                if (error := await failure(config)).refused:
                    break
            assert cause in str(error) and error.refused


async def test_a_refused_subscription_is_named_and_leaves_the_old_ones(protocol, tmp_path):
    plugin = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)
    if plugin is None:
        pytest.skip("Mosquitto's dynamic security plugin is not installed")
    rules = {
        "defaultACLAccess": {"publishClientSend": True, "publishClientReceive": True},
        "roles": [
            {
                "rolename": "r",
                "acls": [{"acltype": "subscribeLiteral", "topic": "s/1", "allow": True}],
            }
        ],
        "groups": [{"groupname": "all", "roles": [{"rolename": "r"}]}],
        "anonymousGroup": "all",
    }
    (path := tmp_path / "rules.json").write_text(json.dumps(rules))
    with Mosquitto(f"plugin {plugin}", f"plugin_opt_config_file {path}") as broker:
        async with connect(BrokerConfig(url=broker.url, protocol=protocol)) as link:
            await link.subscribe(["s/1"])
            with pytest.raises(LinkError, match="subscription to 's/#'") as caught:
                await link.subscribe(["s/#"], ["s/1"])
            assert caught.value.refused
            link.publish([Outgoing("s/1", b"same", 1)] * 4)
            assert payloads(await collect(link, 4)) == [b"same"] * 4


async def test_auto_prefers_mqtt_5(broker):
    assert await assert_works(BrokerConfig(url=broker.url)) == "5"


async def test_auto_falls_back_on_nats():
    with Nats() as nats:
        assert await assert_works(BrokerConfig(url=nats.url)) == "3.1.1"
        assert "protocol version" in str(await failure(BrokerConfig(url=nats.url, protocol=5)))


@pytest.mark.parametrize(("code", "refused"), [(0x97, False), (0x8A, True)], ids=["quota", "ban"])
async def test_a_full_quota_is_worth_trying_again(code, refused):
    async with scripted_broker(saying(bytes([0x20, 3, 0, code, 0]))) as config:
        assert (await failure(config)).refused == refused


async def test_an_absent_or_wrong_server_is_no_refusal(broker):
    error = await failure(BrokerConfig(url=f"mqtt://127.0.0.1:{free_port()}"))
    assert str(error) == "Connection refused" and not error.refused
    for scheme in ("mqtts", "ws"):
        assert not (await failure(BrokerConfig(url=broker.url.replace("mqtt", scheme)))).refused
    async with scripted_broker(saying(b"HTTP/1.1 400 Bad Request\r\n" * 9)) as config:
        assert "not MQTT" in str(await failure(config))


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts", "ws"])
async def test_a_hanging_connect_times_out_or_is_cancelled(scheme):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        config = BrokerConfig(url=f"{scheme}://127.0.0.1:{mute.getsockname()[1]}")
        assert "in time" in str(await failure(config, timeout=0.2))
        attempt = asyncio.create_task(failure(config, timeout=3600))
        await asyncio.sleep(0.1)
        attempt.cancel()
        with pytest.raises(asyncio.CancelledError):
            await attempt
        assert all(each.daemon for each in threading.enumerate() if each.name == "mqtt-dial")


@pytest.mark.parametrize(("code", "refused"), [(9, False), (10, True)], ids=["early", "expired"])
def test_a_certificate_from_the_future_waits_for_our_clock(code, refused):
    error = ssl.SSLCertVerificationError()
    error.verify_code, error.verify_message = code, "out of its time"
    assert from_socket_error(error).refused == refused


def test_a_password_that_is_not_text_is_a_mistake():
    with pytest.raises(InputError, match="not UTF-8"):
        check_credentials(BrokerConfig(username="ann", password="s3cret\udcff"))


def test_unusable_files_are_named(tmp_path):
    made = Certificates(tmp_path)
    (empty := tmp_path / "empty").touch()
    locked = tmp_path / "locked.key"
    lock = ["pkey", "-aes256", "-passout", "pass:abcd", "-in", made.key_file, "-out", locked]
    subprocess.run([program("openssl"), *lock], check=True)
    for settings, cause in [
        ({"password_file": tmp_path / "absent"}, "password_file.*absent: No such file"),
        ({"password_file": empty}, "password_file.*one line"),
        ({"ca_file": tmp_path}, "ca_file.*directory"),
        ({"ca_file": empty}, "ca_file.*no PEM"),
        ({"cert_file": made.cert_file}, "cert_file.*whose key"),
        ({"cert_file": made.cert_file, "key_file": made.server_key}, "whose key is in.*server"),
        ({"cert_file": made.cert_file, "key_file": locked}, "key_file.*encrypted"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_credentials(BrokerConfig(url="mqtts://127.0.0.1", username="ann", **settings))
