import os
import subprocess
import sys
import time

import pytest

from streamhmm.errors import InputError
from streamhmm.protocol.messages import Incoming
from streamhmm.recordings.recording import (
    MAX_LINE_BYTES,
    format_line,
    is_recording,
    read_recording,
)
from tests.support.brokers import Mosquitto
from tests.support.needs import program

GOOD = b'{"tst":1700000000,"topic":"t","payload":"a"}\n'


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "traffic.jsonl").write_bytes(content)
        assert is_recording(path)
        return list(read_recording(path))

    return read


@pytest.mark.parametrize(
    "payload", [b"", b"null", b'"on"', b'{"a": 1}\n', "°C\u2028".encode(), bytes(range(256))]
)
def test_what_is_recorded_is_read_back(read, payload):
    entry = (1700000000.25, Incoming("a/ü", payload, retain=True))
    assert read(format_line(*entry)) == [entry]


def test_a_recording_saved_on_windows(read):
    content = b"\xef\xbb\xbf" + (GOOD + b"\n" + GOOD).replace(b"\n", b"\r\n").strip()
    assert read(content) == [(1700000000, Incoming("t", b"a"))] * 2


@pytest.mark.parametrize("length", range(1, len(GOOD) - 1))
def test_a_cut_off_last_line_is_left_out(read, length):
    with pytest.warns(UserWarning, match="line 2: is cut off"):
        assert len(read(GOOD + GOOD[:length])) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (GOOD[:20], "truncated"),
        (b'{"topic":"t","payload":1}', "tst"),
        (b'{"tst":"noon","topic":"t","payload":1}', "'noon' is not a time"),
        (b'{"tst":1,"topic":"t","encoding":"base64","payload":"?"}', "base64"),
        (b'{"tst":1,"topic":"t","encoding":"hex","payload":"00"}', "encoding"),
        pytest.param(b'{"payload":' + b"[" * 100_000, "recursion", id="deep"),
        pytest.param(b"x" * MAX_LINE_BYTES, "MiB", id="long"),
    ],
)
def test_a_bad_line_is_named(read, line, cause):
    with pytest.raises(InputError, match=f"traffic.jsonl: line 2: .*{cause}"):
        read(GOOD + line + b"\n" + GOOD)


@pytest.mark.parametrize("source", ["-", "/dev/stdin"])
@pytest.mark.parametrize(
    ("content", "result"), [(GOOD * 999, b"999"), (b"v\n1\n2\n", b"2")], ids=["recording", "table"]
)
def test_looking_into_a_pipe_loses_nothing(source, content, result):
    script = f"""
from streamhmm.recordings.recording import is_recording, read_recording
from streamhmm.tables.table import open_table
if is_recording({source!r}):
    print(len(list(read_recording({source!r}))))
else:
    with open_table({source!r}) as table:
        print(len(next(table.chunks()).numbers("v")))
"""
    output = subprocess.check_output([sys.executable, "-c", script], input=content)
    assert output.strip() == result


@pytest.fixture
def broker():
    """The arguments that reach a Mosquitto of this test's own."""
    with Mosquitto() as server:
        yield ["-h", "127.0.0.1", "-p", str(server.port), "-q", "1"]


@pytest.mark.parametrize(
    ("style", "payloads"),
    [
        ("%j", [b"21.40", b"ON", b'"on"', b'{"a": "\\n"}', b"null", b"", b"\xff\xfe"]),
        ("%J", [b"21.4", b'"on"', b'{"a":[1,null]}', b"null", b""]),
    ],
)
def test_what_mosquitto_sub_writes(read, broker, style, payloads):
    subscribe = [program("mosquitto_sub"), *broker, "-c", "-i", "recorder", "-t", "t"]
    subprocess.run([*subscribe, "-E"], check=True)
    for payload in payloads:
        publish = [program("mosquitto_pub"), *broker, "-t", "t", "-s" if payload else "-n"]
        subprocess.run(publish, input=payload, check=True)
    before = time.time()
    output = subprocess.check_output(
        [*subscribe, "-F", style, "-C", str(len(payloads))], env={**os.environ, "TZ": "IST-5:30"}
    )
    entries = read(output)
    assert [message for _, message in entries] == [Incoming("t", each) for each in payloads]
    assert all(before <= seconds <= time.time() for seconds, _ in entries)
