"""Bytes to and from a non-blocking socket, in as few system calls as possible."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from typing import Any

from streamhmm.mqtt.errors import LinkError, from_socket_error

_CHUNK = 1 << 16
_READ_PER_TURN = 1 << 17
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_QUICKACK = getattr(socket, "TCP_QUICKACK", None)


class Channel:
    """`stream` is a plain socket, a TLS socket or paho's WebSocket; `tcp` is what carries it."""

    def __init__(
        self,
        stream: Any,
        tcp: socket.socket,
        *,
        on_data: Callable[[bytes], None],
        on_room: Callable[[], None],
        on_lost: Callable[[LinkError], object],
    ) -> None:
        self._stream, self._tcp, self._descriptor = stream, tcp, tcp.fileno()
        self._on_data, self._on_room, self._on_lost = on_data, on_room, on_lost
        self._plain = type(stream) is socket.socket
        self._loop = asyncio.get_running_loop()
        self._queued = bytearray()
        # TLS and WebSockets must be offered the same bytes again after a write that blocked.
        self._offered = bytearray()
        self._blocked = self._closed = self.reading = False
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.set_reading(True)

    @property
    def unsent(self) -> int:
        return len(self._offered) + len(self._queued)

    def set_reading(self, wanted: bool) -> None:
        if wanted == self.reading or self._closed:
            return
        self.reading = wanted
        if wanted:
            self._loop.add_reader(self._descriptor, self._read)
            self._read_decrypted_soon()
        else:
            self._loop.remove_reader(self._descriptor)

    def write(self, data: bytes) -> None:
        if data and not self._closed:
            self._queued += data
            if not self._blocked:
                self._write()

    def close(self) -> None:
        if not self._closed:
            self.set_reading(False)
            self._loop.remove_writer(self._descriptor)
            self._closed = True
            self._stream.close()

    def _read(self) -> None:
        if not self.reading:
            return
        chunks, size, lost = [], 0, None
        try:
            while size < _READ_PER_TURN:
                if not (chunk := self._stream.recv(_CHUNK)):
                    lost = LinkError("the broker closed the connection")
                    break
                chunks.append(chunk)
                size += len(chunk)
                if self._plain and len(chunk) < _CHUNK:
                    break
        except _NOT_NOW:
            pass
        except OSError as error:
            lost = from_socket_error(error)
        if chunks and _QUICKACK and not lost:
            # Mosquitto leaves Nagle's algorithm on, so it holds its next packet until our kernel
            # confirms this one, which Linux puts off for 40 ms. The option does not stay set.
            self._tcp.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)
        if chunks:
            self._on_data(b"".join(chunks))
        if lost:
            self._on_lost(lost)
        elif not self._plain:
            self._read_decrypted_soon()

    def _read_decrypted_soon(self) -> None:
        # Bytes that TLS has already taken from the socket do not make it readable.
        if self.reading and not self._plain and self._stream.pending():
            self._loop.call_soon(self._read)

    def _write(self) -> None:
        try:
            while self._offered or self._queued:
                if not self._offered:
                    self._offered = self._queued[: 4 * _CHUNK]
                    del self._queued[: 4 * _CHUNK]
                if not (sent := self._stream.send(self._offered)):
                    break
                del self._offered[:sent]
        except _NOT_NOW:
            pass
        except OSError as error:
            # A broker that hangs up has often said why first.
            self._read()
            self._on_lost(from_socket_error(error))
            return
        if self._offered and not self._blocked:
            self._loop.add_writer(self._descriptor, self._on_writable)
        elif self._blocked and not self._offered:
            self._loop.remove_writer(self._descriptor)
        self._blocked = bool(self._offered)

    def _on_writable(self) -> None:
        self._write()
        self._on_room()
