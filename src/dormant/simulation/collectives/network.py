"""Carries messages between the processes of a job.

gloo would do for the data, but it cannot say what a rank has sent and what it waits for.
"""

import _thread
import contextlib
import ctypes
import json
import os
import signal
import socket
import struct
import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

LOOPBACK = "127.0.0.1"
SIZES = struct.Struct("<IQ")  # of the header and of the data
SMALL = 1 << 14  # data that is cheaper to copy behind the header than to send apart

Header = dict[str, Any]


class Message(NamedTuple):
    header: Header
    data: bytearray


class Peer:
    """Another process. Each direction has its own connection, so closing one loses nothing."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.outgoing: socket.socket | None = None
        self.sending = threading.Lock()
        self.has_connected = self.has_ended = False
        self.sent: Counter[str] = Counter()  # by lane, in which messages are matched in order
        self.inbox: dict[tuple[str, int], Message] = {}  # by lane and number
        self.notices: dict[str, Any] = {}  # the last that it has sent on each subject

    def send(self, lane: str, header: Header, address: int = 0, size: int = 0) -> None:
        self.sent[lane] += 1
        self._write([lane, self.sent[lane], header], address, size)

    def notify(self, subject: str, content: object) -> None:
        self._write([subject, None, content])

    def _write(self, envelope: list[Any], address: int = 0, size: int = 0) -> None:
        text = json.dumps(envelope).encode()
        head = SIZES.pack(len(text), size) + text
        # If it has gone, the end of its own connection says so, after all that it sent.
        with self.sending, contextlib.suppress(OSError):
            if self.outgoing and size < SMALL:
                self.outgoing.sendall(head + ctypes.string_at(address, size))
            elif self.outgoing:
                self.outgoing.sendall(head)
                self.outgoing.sendall((ctypes.c_char * size).from_address(address))


class Network:
    """This process's end. Its threads are not `threading`'s, so the program does not see them."""

    def __init__(self, on_notice: Callable[["Network", str], None]) -> None:
        self.name = os.urandom(8).hex()  # only those who can read the job's store know it
        self.peers: dict[str, Peer] = {}
        self.has_failed = False  # the ranks have been found to disagree
        self.changed = threading.Condition()
        self.spare: deque[bytearray] = deque(maxlen=4)  # fresh pages cost more than the transfer
        self._on_notice = on_notice
        self._ports: dict[str, int] = {}
        self._sockets: list[socket.socket] = []

    def peer(self, name: str) -> Peer:
        return self.peers.setdefault(name, Peer(name))

    def listen(self, host: str) -> list[Any]:
        """Return an address for `connect`."""
        if host not in self._ports:
            listener = socket.create_server((host, 0), backlog=socket.SOMAXCONN)
            listener.settimeout(None)
            self._sockets.append(listener)
            self._ports[host] = listener.getsockname()[1]
            _thread.start_new_thread(self._accept, (listener,))
        return [self.name, host, self._ports[host]]

    def connect(self, name: str, host: str, port: int) -> Peer:
        peer = self.peer(name)
        if not peer.outgoing and name != self.name:
            peer.outgoing = socket.create_connection((host, port), timeout=None)
            peer.outgoing.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._sockets.append(peer.outgoing)
            peer.outgoing.sendall(f"{name}{self.name}".encode())
        return peer

    def notify_all(self, subject: str, content: object) -> None:
        for peer in list(self.peers.values()):
            peer.notify(subject, content)

    def leave_to_the_parent(self) -> None:
        """In a forked child, whose copies would hide the parent's end from its peers."""
        for each in self._sockets:
            if each.fileno() >= 0:
                os.close(each.detach())

    def _accept(self, listener: socket.socket) -> None:
        # The other threads inherit this. One that took a Ctrl-C would leave the program asleep.
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0]
                connection.settimeout(None)
                self._sockets.append(connection)
                _thread.start_new_thread(self._read, (connection,))

    def _read(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as stream:
            if stream.read(len(self.name)) != self.name.encode():
                return
            peer = self.peer(stream.read(len(self.name)).decode())
            with self.changed:
                peer.has_connected = True
                self.changed.notify_all()
            with contextlib.suppress(OSError, ValueError, struct.error):  # it ended in mid-message
                while self._read_one(peer, stream):
                    continue
            with self.changed:
                peer.has_ended = True
                self.changed.notify_all()

    def _buffer(self, size: int) -> bytearray:
        with contextlib.suppress(IndexError):
            for _ in range(len(self.spare) if size >= SMALL else 0):
                if len(data := self.spare.popleft()) == size:
                    return data
                self.spare.append(data)
        return bytearray(size)

    def _read_one(self, peer: Peer, stream: Any) -> bool:
        text_size, size = SIZES.unpack(stream.read(SIZES.size))
        key, number, content = json.loads(stream.read(text_size))
        data = self._buffer(size)
        if size and stream.readinto(data) != size:
            return False
        with self.changed:
            if number is None:
                peer.notices[key] = content
            else:
                peer.inbox[key, number] = Message(content, data)
            self.changed.notify_all()
        if number is None:  # it may send, which must not keep this thread from reading
            _thread.start_new_thread(self._on_notice, (self, key))
        return True
