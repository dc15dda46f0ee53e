"""Throwaway PostgreSQL and PgBouncer servers, from the machine's binaries, on private sockets."""

import ctypes
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

ADMIN, ROLE, DATABASE = "admin", "agent", "agents"
PASSWORD = "correct-horse-7Qz"
PORT = 5432  # only names the socket's file; nothing listens on the network
LEASE_SECONDS = 2  # how long a test waits for a killed holder's run
_START_SECONDS = 60


def find_program(name: str) -> Path | None:
    versions = sorted(
        Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name)
    )
    places = [os.environ.get("PATH", ""), *map(str, versions), "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(places))
    return Path(found).resolve() if found else None


def require(program: str) -> None:
    """Skip the calling test if the program is missing, or fail it where skips are not allowed."""
    import pytest

    if find_program(program) is None:
        reason = f"{program} is not installed (Debian: apt-get install postgresql pgbouncer)"
        if os.environ.get("CASSTORE_REQUIRE_POSTGRES") == "1":
            pytest.fail(reason)
        pytest.skip(reason)


class _Daemon:
    """A program that serves a socket in a directory of its own."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="casstore-pg-"))
        self.socket = self.directory / f".s.PGSQL.{PORT}"
        self.log = self.directory / "log"
        self._process: subprocess.Popen | None = None
        self._pid = os.getpid()
        self._launcher = ThreadPoolExecutor(1)  # the parent-death signal follows a thread
        self._account = {}
        if os.geteuid() == 0:  # neither server runs as root
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)

    def url(self, schema: str, **parameters: object) -> str:
        query = urlencode({"schema": schema, **parameters}, quote_via=quote)
        host = quote(str(self.directory), safe="")
        return f"postgresql://{ROLE}:{PASSWORD}@{host}:{PORT}/{DATABASE}?{query}"

    def connect(self, user: str = ROLE, dbname: str = DATABASE, **options):
        """A plain psycopg connection, in autocommit mode."""
        import psycopg

        place = {"host": str(self.directory), "port": PORT, "dbname": dbname}
        return psycopg.connect(**place, user=user, password=PASSWORD, autocommit=True, **options)

    def stop(self, how: signal.Signals = signal.SIGQUIT) -> None:
        """For PostgreSQL, SIGQUIT is a crash with recovery at the next start."""
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None

    def _launch(self, command: list[object], user: str, dbname: str) -> None:
        import psycopg

        with self.log.open("ab") as log:
            self._process = self._launcher.submit(
                subprocess.Popen,
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                preexec_fn=_quit_with_parent(),
                **self._account,
            ).result()
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                self.connect(user, dbname).close()
                return
            time.sleep(0.02)
        raise RuntimeError(f"{command[0]} did not start:\n{self.log.read_text()}")

    def _set_up(self) -> None:
        raise NotImplementedError

    def __enter__(self):
        try:
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._pid == os.getpid():
            self.stop()
            self._launcher.shutdown()
            shutil.rmtree(self.directory)


def _quit_with_parent():
    """So that a test run which is killed leaves no server behind."""
    prctl = getattr(ctypes.CDLL(None), "prctl", None)
    set_parent_death_signal = 1

    def in_child():
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)  # a shell's background job ignores it
        if prctl:
            prctl(set_parent_death_signal, signal.SIGQUIT)

    return in_child


class Server(_Daemon):
    """Use it in a `with` block. Stores belong to a role that is no superuser.

    Without `durable`, commits survive a crash of the server but not one of the machine.
    """

    def __init__(self, *, durable: bool = True) -> None:
        program = find_program("postgres")
        if program is None:
            raise RuntimeError("PostgreSQL is not installed (Debian: apt-get install postgresql)")
        super().__init__()
        self._binaries = program.parent
        self.data = self.directory / "data"
        self._schemas = itertools.count()
        self._settings = {
            "listen_addresses": "",
            "unix_socket_directories": self.directory,
            "port": PORT,
            "fsync": "on" if durable else "off",
            "max_connections": 200,
        }

    def new_schema(self) -> str:
        return f"store_{os.getpid()}_{next(self._schemas)}"

    def new_url(self, **parameters: object) -> str:
        """Where a fresh store can be made."""
        return self.url(self.new_schema(), **{"lease": LEASE_SECONDS, **parameters})

    def start(self) -> None:
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self._launch([self._binaries / "postgres", "-D", self.data, *settings], ADMIN, "postgres")

    def crash_and_restart(self) -> None:
        self.stop()
        self.start()

    def _set_up(self) -> None:
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", f"--username={ADMIN}"]
        subprocess.run(
            [self._binaries / "initdb", "--auth=trust", *options, self.data],
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            check=True,
            **self._account,
        )
        # md5 only because SCRAM takes milliseconds for each of the tests' many connections.
        (self.data / "pg_hba.conf").write_text(f"local all {ADMIN} trust\nlocal all all md5\n")
        self.start()
        with self.connect(ADMIN, "postgres") as connection:
            connection.execute("SET password_encryption = md5")
            connection.execute(f"CREATE ROLE {ROLE} LOGIN PASSWORD '{PASSWORD}'")
            connection.execute(f"CREATE DATABASE {DATABASE} OWNER {ROLE}")


class Bouncer(_Daemon):
    """PgBouncer in front of `server`, pooling by transaction. Use it in a `with` block."""

    def __init__(self, server: Server, connections: int = 6) -> None:
        super().__init__()
        self._server = server
        self._connections = connections

    def _set_up(self) -> None:
        users, settings = self.directory / "users.txt", self.directory / "pgbouncer.ini"
        users.write_text(f'"{ROLE}" "{PASSWORD}"\n')
        settings.write_text(
            f"[databases]\n{DATABASE} = host={self._server.directory} port={PORT}\n"
            f"[pgbouncer]\nunix_socket_dir = {self.directory}\nlisten_port = {PORT}\n"
            f"auth_type = md5\nauth_file = {users}\n"
            f"pool_mode = transaction\ndefault_pool_size = {self._connections}\n"
            # Anything that rests on session state then fails at once, and not by chance.
            "server_round_robin = 1\nserver_reset_query_always = 1\n"
        )
        for path in (users, settings):
            path.chmod(0o644)
        self._launch([find_program("pgbouncer"), settings], ROLE, DATABASE)
