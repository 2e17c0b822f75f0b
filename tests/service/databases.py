"""A real PostgreSQL server on 127.0.0.1, for the tests of one process."""

import atexit
import functools
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


class Postgres:
    """The user `test` owns everything and needs no password. Any other user must give theirs."""

    def __init__(self, programs):
        self._programs, self._numbers = programs, itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="mts-postgres-"))
        self._user = "postgres" if getattr(os, "geteuid", lambda: 1)() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.running = False
        self._run("initdb", "-A", "trust", "-U", "test", "-E", "UTF8", "--no-locale", "--no-sync")
        rules = "host all test 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self._folder / "data" / "pg_hba.conf").write_text(rules)

    def start(self):
        if not self.running:
            options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= -F"
            self._run("pg_ctl", "-l", self._folder / "log", "-w", "-o", options, "start")
            self.running = True

    def stop(self):
        """At once, as in a crash."""
        if self.running:
            self._run("pg_ctl", "-m", "immediate", "-w", "stop")
            self.running = False

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        """The URL of an empty database."""
        name = f"plant_{next(self._numbers)}"
        with self.connect(self.url("postgres")) as connection:
            connection.execute(f"create database {name}")
        return self.url(name)

    def url(self, database, user="test"):
        return f"postgresql+psycopg://{user}@127.0.0.1:{self.port}/{database}"

    def connect(self, url, autocommit=True):
        import psycopg

        return psycopg.connect(url.replace("+psycopg", ""), autocommit=autocommit)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, user=self._user, cwd=self._folder, timeout=120)


@functools.cache
def _server():
    found = [*filter(None, [shutil.which("initdb")]), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not found:
        return None
    server = Postgres(Path(found[-1]).resolve().parent)
    atexit.register(server.remove)
    return server


@pytest.fixture
def postgres():
    """The server, running. A test may stop it, and takes a database of its own from `new_database`."""
    pytest.importorskip("psycopg")
    if (server := _server()) is None:
        pytest.skip("PostgreSQL is not installed")
    server.start()
    return server
