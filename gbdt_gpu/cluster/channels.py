"""The workers of one fit, joined each to each by sockets."""

import contextlib
import queue
import secrets
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from distributed.comm import get_address_host, parse_address

from gbdt_gpu.cluster.transfers import (
    READ,
    Buffer,
    Transfer,
    framed,
    interleave,
    receive,
    receive_value,
    send,
    when_ready,
)
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.recycler import Recycler

ENCRYPTED_PROTOCOLS = "tls", "wss"
SECRET_BYTES = 32
GREETING = struct.Struct(f"<{SECRET_BYTES}sI")  # the listener's password, and the caller's rank


class Abandoned(ConnectionError):
    """Another worker has failed or is gone, or the client has called the fit off."""


class Invitation(NamedTuple):
    """How to call one worker in one fit. It reaches the others only through Dask.

    A caller gives the password and is given the countersign, before either unpickles anything.
    """

    port: int
    password: bytes
    countersign: bytes


class Channels(Communicator):
    """A communicator over TCP or the cluster's TLS, which also carries talk with the client."""

    def __init__(self, worker: Any, rank: int, size: int) -> None:
        self.rank, self.size, self._security = rank, size, worker.security
        protocol = parse_address(worker.address)[0]
        self._is_encrypted = protocol in ENCRYPTED_PROTOCOLS or self._security.require_encryption
        # Each begins with its neighbour, or all would send to the first worker at once.
        self._others = [(rank + step) % size for step in range(1, size)]
        self._links: dict[int, socket.socket] = {}  # by rank
        self._recycler = Recycler()
        self._in_use, self._closing, self._is_closed = threading.Lock(), threading.Lock(), False
        self._questions, self._answers = queue.SimpleQueue[Any](), queue.SimpleQueue[Any]()
        self.last_round: Callable[[], Any] | None = None  # its snapshot, for the client to resume
        host = host_of(worker.listen_address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._alarm, self._tripwire = socket.socketpair()  # shutting the second wakes the first
        password, countersign = (secrets.token_bytes(SECRET_BYTES) for _ in range(2))
        self.invitation = Invitation(self._listener.getsockname()[1], password, countersign)

    def join(self, workers: Sequence[tuple[str, Invitation]], seconds: float) -> list[int]:
        """Call the workers before this one, and wait for the calls of those after it.

        Each has a host and an invitation. Return the ranks of those not reached in time.
        """
        deadline, meetings = time.monotonic() + seconds, list[Transfer[None]]()
        for rank, (host, invitation) in enumerate(workers[: self.rank]):
            with contextlib.suppress(OSError):  # it is then among those not reached
                left = max(deadline - time.monotonic(), 0)
                link = socket.create_connection((host, invitation.port), left)
                meetings.append(self._call(link, rank, host, invitation))
        meetings.append(self._listen(meetings))
        self._interleave(meetings, deadline, lambda: len(self._links) == len(self._others))
        self._listener.close()
        return sorted(self._others - self._links.keys())

    def _listen(self, meetings: list[Transfer[None]]) -> Transfer[None]:
        """Answer every call at once, so that a stranger's silence delays nobody."""
        context = self._security.get_listen_args("worker")["ssl_context"]
        while True:
            with contextlib.suppress(ConnectionAbortedError):
                link, _ = yield from when_ready(self._listener, READ, self._listener.accept)
                meetings.append(self._answer(link, context))

    def _call(
        self, link: socket.socket, rank: int, host: str, invitation: Invitation
    ) -> Transfer[None]:
        context = self._security.get_connection_args("worker")["ssl_context"]
        with contextlib.suppress(OSError), contextlib.ExitStack() as refusal:
            link = yield from self._secured(link, refusal, context, server_hostname=host)
            yield from send(link, [GREETING.pack(invitation.password, self.rank)])
            countersign = yield from receive(link, SECRET_BYTES)
            if secrets.compare_digest(countersign.tobytes(), invitation.countersign):
                self._links[rank] = link
                refusal.pop_all()

    def _answer(self, link: socket.socket, context: ssl.SSLContext) -> Transfer[None]:
        with contextlib.suppress(OSError), contextlib.ExitStack() as refusal:
            link = yield from self._secured(link, refusal, context, server_side=True)
            password, rank = GREETING.unpack((yield from receive(link, GREETING.size)).data)
            is_awaited = self.rank < rank < self.size and rank not in self._links
            if secrets.compare_digest(password, self.invitation.password) and is_awaited:
                yield from send(link, [self.invitation.countersign])
                self._links[rank] = link
                refusal.pop_all()

    def _secured(
        self, link: socket.socket, refusal: contextlib.ExitStack, context: ssl.SSLContext,
        **side: Any,
    ) -> Transfer[socket.socket]:  # fmt: skip
        """Set up a new connection, under TLS if the cluster has it. `refusal` will close it."""
        refusal.enter_context(link).setblocking(False)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if not self._is_encrypted:
            return link
        wrapped = context.wrap_socket(link, do_handshake_on_connect=False, **side)
        yield from when_ready(refusal.enter_context(wrapped), READ, wrapped.do_handshake)
        return wrapped

    def alltoall(self, outgoing: Sequence[Any]) -> list[Any]:
        """Every worker receives while it sends, so no message is too large."""
        incoming = list(outgoing)

        def hear(rank: int) -> Transfer[None]:
            incoming[rank] = yield from receive_value(self._links[rank], self._recycler)

        transfers, messages = [], dict[int, list[Buffer]]()  # a value is framed only once
        for rank in self._others:
            if (key := id(value := outgoing[rank])) not in messages:
                messages[key] = framed(value)
            transfers.append(send(self._links[rank], messages[key]))
        self._interleave([*transfers, *map(hear, self._others)])
        return incoming

    def tell_client(self, news: Any) -> None:
        self._questions.put(news)

    def ask_client(self, question: Any) -> Any:
        """Send the client a question, and wait for its answer."""
        self.tell_client(question)
        if (answer := self._answers.get()) is Abandoned:
            raise Abandoned
        return answer

    def hear_client(self, answers: Sequence[Any], patience: float) -> Any:
        """Take the client's answer, if it has one, and give it the next question or None."""
        for answer in answers:
            self._answers.put(answer)
        with contextlib.suppress(queue.Empty):
            return self._questions.get(timeout=patience)

    def _interleave(self, transfers: list[Transfer[None]], *limits: Any) -> None:
        """Run transfers, while `close` waits. A broken connection is `Abandoned`."""
        with self._in_use:
            if self._is_closed:
                raise Abandoned
            try:
                interleave(transfers, self._alarm, *limits)
            except OSError as error:
                raise Abandoned(str(error)) from error

    def close(self) -> None:
        """Hang up, from any thread. Whoever waits on this worker is then `Abandoned`."""
        with self._closing:
            if self._is_closed:
                return
            self._is_closed = True
            self._answers.put(Abandoned)
            self._tripwire.shutdown(socket.SHUT_WR)
            with self._in_use:
                for each in self._listener, self._alarm, self._tripwire, *self._links.values():
                    each.close()


def host_of(address: str) -> str:
    """The host in a Dask worker's address. Workers within one process meet on loopback."""
    return "127.0.0.1" if parse_address(address)[0] == "inproc" else get_address_host(address)
