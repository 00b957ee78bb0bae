"""A relay on loopback to the tests' own PostgreSQL, which can be slow, silent, or drop its connections."""

import socket
import threading
import time
from contextlib import suppress

import sqlalchemy


class Proxy:
    def __init__(self, url, *, latency=0.0):
        url = sqlalchemy.make_url(url)
        self.is_silent, self._latency, self._sockets = False, latency, []
        self._server = f"{url.query['host']}/.s.PGSQL.5432"
        self._listener = socket.create_server(("127.0.0.1", 0))
        relayed = url.difference_update_query(["host"]).set(host="127.0.0.1", port=self._listener.getsockname()[1])
        self.url = relayed.render_as_string()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.drop_connections()

    def drop_connections(self):
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server.connect(self._server)
                self._sockets += client, server
                threading.Thread(target=self._relay, args=(client, server, 0), daemon=True).start()
                threading.Thread(target=self._relay, args=(server, client, self._latency), daemon=True).start()

    def _relay(self, source, sink, latency):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(latency)
                if not self.is_silent:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
