"""Sends readings to a loopback broker and counts the estimates that come back.

Packets are made beforehand and answers are counted, not parsed, so this is never the limit.
Alone, it measures the broker's own ceiling: python -m benchmarks.load PORT
"""

import json
import select
import socket
import struct
import sys
import time
from dataclasses import dataclass

import numpy as np
from paho.mqtt.properties import VariableByteIntegers

from benchmarks.peers.model import INPUT_FILTER, OUTPUT_FILTER, sample

CONNECT, PUBLISH_AT_QOS_1, SUBSCRIBE = 0x10, 0x32, 0x82
PATIENCE = 30


@dataclass(frozen=True)
class Result:
    messages_per_second: float
    latencies: np.ndarray  # Seconds from the nth message in to the nth out; telling when paced.


def make_packets(messages, streams=100, readings=1, restless=False):
    """QoS 1 packets that deal one sampled sequence out to the streams in turn.

    The sequence draws a new state every 2,000 readings, or every 200 if `restless`.
    """
    stride = 10 if restless else 1
    return packets_of(sample(messages * readings * stride)[::stride].reshape(messages, -1), streams)


def packets_of(table, streams):
    """A packet for each row of readings."""
    packets = []
    for number, values in enumerate(table.tolist()):
        batch = [{"v": value} for value in values]
        topic = INPUT_FILTER.replace("+", str(number % streams))
        packet_id = struct.pack("!H", number % 65535 + 1)
        payload = json.dumps(batch if len(batch) > 1 else batch[0]).encode()
        packets.append(_packet(PUBLISH_AT_QOS_1, _text(topic) + packet_id + payload))
    return packets


def run_load(port, packets, *, rate=None, window=2000, output=OUTPUT_FILTER):
    """Send `rate` packets a second, or else flat out, with at most `window` unanswered.

    Each must cause one message on `output`, whose last level must appear in no payload.
    """
    marker = b"/" + output.rpartition("/")[2].encode()
    sent_at, answered_at = np.empty(len(packets)), np.empty(len(packets))
    sent = answered = 0
    unsent, tail = bytearray(), b""
    with _connected(port) as sender, _connected(port) as counter:
        counter.sendall(_packet(SUBSCRIBE, b"\0\1" + _text(output) + b"\0"))
        counter.recv(5, socket.MSG_WAITALL)
        sender.setblocking(False)
        start = last_answer = time.perf_counter()
        while answered < len(packets):
            now = time.perf_counter()
            if now - last_answer > PATIENCE:
                raise TimeoutError(f"only {answered} of {sent} messages were answered")
            allowed = min(answered + window, len(packets))
            due = min(int((now - start) * rate) + 1, allowed) if rate else allowed
            unsent += b"".join(packets[sent:due])
            sent_at[sent:due], sent = now, due
            wait = max(start + sent / rate - now, 0) if rate and sent < allowed else 1
            ready, room, _ = select.select([sender, counter], [sender] if unsent else [], [], wait)
            if room:
                del unsent[: sender.send(unsent)]
            if sender in ready:
                _read(sender)
            if counter in ready:
                data = tail + _read(counter)
                count, tail = data.count(marker), data[1 - len(marker) :]
                answered_at[answered : answered + count] = last_answer = time.perf_counter()
                answered += count
            if ready and not rate:
                time.sleep(0.001)  # Fewer, larger reads leave the processor to those we time.
    return Result(len(packets) / (last_answer - start), answered_at - sent_at)


def _connected(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # MQTT 3.1.1, a clean session, no keepalive and no client id
    connection.sendall(_packet(CONNECT, _text("MQTT") + b"\4\2\0\0" + _text("")))
    if connection.recv(4, socket.MSG_WAITALL) != b"\x20\2\0\0":
        raise ConnectionError("the broker refused the load generator")
    return connection


def _read(connection):
    if not (data := connection.recv(1 << 18)):
        raise ConnectionError("the broker closed the connection")
    if hasattr(socket, "TCP_QUICKACK"):  # Or the broker's Nagle would be timed too.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
    return data


def _packet(header, body):
    return bytes([header]) + VariableByteIntegers.encode(len(body)) + body


def _text(text):
    return struct.pack("!H", len(text.encode())) + text.encode()


if __name__ == "__main__":
    result = run_load(int(sys.argv[1]), make_packets(200_000), output=INPUT_FILTER)
    print(f"{result.messages_per_second:,.0f} messages a second")
