"""A link to a loopback port that can stall, and lose nothing meanwhile."""

import socket
import threading
from contextlib import contextmanager, suppress


class Proxy:
    def __init__(self, port):
        self._listener, self._port = socket.create_server(("127.0.0.1", 0)), port
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        self._flowing, self._sockets = threading.Event(), [self._listener]
        self._flowing.set()

    @contextmanager
    def stalled(self):
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._port)),
                )
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
