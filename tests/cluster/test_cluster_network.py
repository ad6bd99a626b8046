"""Workers on loopback whose addresses are names, or whose ports do not answer."""

import socket

import pytest
from sklearn.base import clone

from support import problem, saved_bytes

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

from gbdt_gpu.cluster import channels  # noqa: E402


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
    connect = channels.connect
    with socket.socket() as blocked, monkeypatch.context() as patch:
        blocked.bind(("127.0.0.1", 0))
        if fault == "never answers":
            blocked.listen()
        address = f"tcp://127.0.0.1:{blocked.getsockname()[1]}"
        patch.setattr(channels, "connect", lambda _, *a, **k: connect(address, *a, **k))
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
            pytest.raises(RuntimeError, match=r"could not reach tcp://127.0.0.1:\d+ .* firewall"),
        ):
            model.fit(on_both(client, X), y)
    assert model.fit(on_both(client, X), y).n_iter_ == 5
