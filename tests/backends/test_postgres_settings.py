"""What the user sets for libpq wins over casstore's defaults, wherever it is set."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import pytest

import casstore
from casstore.backends._postgres import address
from tests.support.postgres_proxy import Proxy


@pytest.fixture
def service(tmp_path, monkeypatch):
    def write(setting):
        (tmp_path / "services").write_text(f"[agents]\n{setting}\n")
        monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))

    return write


def keepalive_of_connections_to(port):
    found = set()
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if not Path("/proc/self/fd", fd).is_socket():
                continue
            with socket.socket(fileno=os.dup(int(fd))) as copy:
                if copy.getpeername() == ("127.0.0.1", port):
                    found.add(copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE))
    return found


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
@pytest.mark.parametrize(
    ("variable", "parameters", "seconds"),
    [
        (None, {}, 10),
        ("agents", {}, 77),
        (None, {"service": "agents"}, 77),
        ("agents", {"keepalives_idle": 55}, 55),
    ],
)
def test_the_url_wins_and_then_a_service_file(
    postgres_server, service, monkeypatch, variable, parameters, seconds
):
    service("keepalives_idle=77")
    if variable:
        monkeypatch.setenv("PGSERVICE", variable)
    url = postgres_server.new_url(**parameters)
    with Proxy(postgres_server) as proxy, casstore.open(proxy.url(url)) as store:
        store.run("r").save({})
        assert keepalive_of_connections_to(proxy.port) == {seconds}


@pytest.mark.parametrize("source", ["variable", "service"])
def test_the_users_connect_timeout_is_used(postgres_server, service, monkeypatch, source):
    """The server is real, but our default is one that psycopg refuses if it is ever used."""
    monkeypatch.setitem(address._LIBPQ_DEFAULTS, "connect_timeout", "ours")
    with pytest.raises(casstore.StorageError, match="connect_timeout"):
        casstore.open(postgres_server.new_url())
    service("connect_timeout=60")
    monkeypatch.setenv(
        *(("PGCONNECT_TIMEOUT", "60") if source == "variable" else ("PGSERVICE", "agents"))
    )
    with casstore.open(postgres_server.new_url()) as store:
        assert store.run("r").save({}).step == 0
