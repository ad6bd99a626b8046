"""The sockets between workers on loopback: names, blocked ports, TLS, strangers and hanging up."""

import contextlib
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone

from support import problem, saved_bytes

distributed = pytest.importorskip("distributed")
import dask.array as da  # noqa: E402

from gbdt_gpu.cluster import transfers  # noqa: E402
from gbdt_gpu.cluster.channels import GREETING, Abandoned, Channels  # noqa: E402


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def client():
    """Two workers that listen on a number, and are known by a name."""
    workers = {
        port: {
            "cls": distributed.Worker,
            "options": {
                "host": "127.0.0.1",
                "port": port,
                "contact_address": f"tcp://localhost:{port}",
                "nthreads": 1,
                "dashboard_address": None,
            },
        }
        for port in (free_port(), free_port())
    }
    options = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": None}
    scheduler = {"cls": distributed.Scheduler, "options": options}
    with (
        distributed.SpecCluster(workers, scheduler) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.wait_for_workers(2)
        yield client


def on_both(client, X):
    halves = zip((X[:150], X[150:]), sorted(client.nthreads()), strict=True)
    futures = [client.scatter([half], workers=[at], hash=False)[0] for half, at in halves]
    return da.concatenate([da.from_delayed(each, (150, X.shape[1]), X.dtype) for each in futures])


def test_workers_may_have_host_names(client):
    model, X, y = problem("squared_error")
    assert saved_bytes(clone(model).fit(on_both(client, X), y)) == saved_bytes(model.fit(X, y))


@pytest.mark.parametrize("fault", ["refuses", "never answers"])
def test_a_blocked_port_ends_the_fit_with_its_cause(client, monkeypatch, fault):
    model, X, y = problem("squared_error")
    join = Channels.join
    with socket.socket() as blocked, monkeypatch.context() as patch:
        blocked.bind(("127.0.0.1", 0))
        if fault == "never answers":
            blocked.listen()

        def misdirected(own, workers, seconds):
            port = blocked.getsockname()[1]
            return join(own, [(at, each._replace(port=port)) for at, each in workers], 0.1)

        patch.setattr(Channels, "join", misdirected)
        with pytest.raises(RuntimeError, match=r"not reach port \d+ of \S+ .* firewall"):
            model.fit(on_both(client, X), y)
    assert model.fit(on_both(client, X), y).n_iter_ == 5


@pytest.fixture
def opened():
    """Make the channels of some workers, which are yet to be joined."""

    def open_all(size, protocol="tcp"):
        address, security = f"{protocol}://127.0.0.1:1", distributed.Security()
        if protocol == "tls":
            pytest.importorskip("cryptography")
            security = distributed.Security.temporary()
        worker = SimpleNamespace(address=address, listen_address=address, security=security)
        own = [Channels(worker, rank, size) for rank in range(size)]
        return [stack.enter_context(contextlib.closing(each)) for each in own]

    with contextlib.ExitStack() as stack:
        yield open_all


def on_each(workers, work):
    with ThreadPoolExecutor(len(workers)) as threads:
        return list(threads.map(work, workers))


def joined(workers, seconds=60):
    """Return the ranks that each worker missed."""
    doors = [("127.0.0.1", each.invitation) for each in workers]
    return on_each(workers, lambda each: each.join(doors, seconds))


@pytest.mark.parametrize("protocol", ["tcp", "tls", "inproc"])
def test_messages_of_every_kind_cross_even_if_no_buffer_holds_them(opened, protocol, monkeypatch):
    if protocol == "inproc":  # and as on Windows
        monkeypatch.setattr(transfers, "select", SimpleNamespace(select=select.select))
    workers = opened(3, protocol)
    assert joined(workers) == [[], [], []]
    long = np.arange(1 << 20)
    table = np.asfortranarray(long[:90_000].reshape(300, 300), np.float32)
    for value in long, long[:0], long[:9:2], None, {"a": [table, long[::99], "b", table[0]]}:
        results = on_each(workers, lambda each, value=value: each.allgather(value))
        np.testing.assert_equal(results, [[value] * 3] * 3)
    assert results[0][1]["a"][0].flags.writeable
    pairs = on_each(workers, lambda each: each.alltoall([(each.rank, k) for k in range(3)]))
    assert pairs == [[(sender, rank) for sender in range(3)] for rank in range(3)]


def test_a_caller_without_the_clusters_certificate_is_refused(opened):
    (listener, _), (_, caller) = opened(2, "tls"), opened(2, "tls")
    assert joined([listener, caller], 0.2) == [[1], [0]]


def test_strangers_get_no_answer_and_delay_nobody(opened):
    workers = opened(2)
    door = "127.0.0.1", workers[0].invitation.port
    with socket.create_connection(door) as silent, socket.create_connection(door) as guessing:
        guessing.sendall(GREETING.pack(b"not the password", 1))
        assert joined(workers) == [[], []]
        assert silent.recv(1) == guessing.recv(1) == b""
    assert on_each(workers, lambda each: each.allgather(each.rank)) == [[0, 1]] * 2


def test_a_caller_refuses_a_listener_without_the_countersign(opened):
    workers = opened(2)
    doors = [("127.0.0.1", workers[0].invitation._replace(countersign=bytes(32)))]
    assert on_each(workers, lambda each: each.join(doors, 0.2))[1] == [0]


@pytest.mark.parametrize("closed", [0, 1])
def test_hanging_up_at_either_end_wakes_a_worker_that_waits(opened, closed):
    joined(workers := opened(2))
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(workers[0].allgather, None)
        select.select([workers[1]._links[0]], [], [])  # until it has sent its part
        workers[closed].close()
        assert isinstance(waiting.exception(), Abandoned)
