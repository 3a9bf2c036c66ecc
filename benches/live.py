"""Times `scd` on PostgreSQL's log. It starts the server that the tests use, so it needs `initdb` and `pgbench`."""

import datetime
import json
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from contenders import measure, median

SERVER = Path(__file__).resolve().parents[1] / "tests" / "postgres"
TABLE = """
CREATE TABLE customers (id bigint PRIMARY KEY, name text, email text, city text, plan text, seats int,
    credit numeric(12, 2), joined date, updated timestamptz, last_viewed_by text);
CREATE PUBLICATION scd FOR TABLE customers;
INSERT INTO customers SELECT n, 'Name ' || n % 9973, md5(n::text) || '@example.com', 'City ' || n % 1999, 'free', n % 50,
    n % 100000 / 7.0, DATE '2020-01-01' + n % 2000, now(), 'agent' || n % 40 FROM generate_series(1, {keys}) AS n;
"""
UPDATE = "UPDATE customers SET seats = seats + 1, updated = now() WHERE id"
FOLLOW_SECONDS, FOLLOW_RATE = 60, 500


class Live:
    def __init__(self, binary: Path, data: Path) -> None:
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.binary, self.tools = binary, Path(found).resolve().parent
        self.folder, self.server = Path(tempfile.mkdtemp(dir=data)), Path(tempfile.mkdtemp())
        self.server.chmod(0o755)
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            self.ports = [str(own.getsockname()[1]) for own in (first, second)]
        self.url = f"postgres://test:not-a-secret@127.0.0.1:{self.ports[0]}/postgres?sslmode=disable"
        (self.folder / "scd.toml").write_text(
            f'[feeds.customers]\npostgres = {{ url = "{self.url}", slot = "scd", publication = "scd" }}\n'
            'table = "customers"\nkey = "id"\n[dimensions.dim]\nfeed = "customers"\ntype = 2\nnoise = "last_viewed_*"\n'
        )

    def __enter__(self) -> Self:
        subprocess.run([SERVER, "start", self.tools / "initdb", self.server / "data", *self.ports], check=True)
        return self

    def __exit__(self, *_: object) -> None:
        subprocess.run([SERVER, "stop", self.tools / "initdb", self.server / "data"], check=True)
        shutil.rmtree(self.server)
        shutil.rmtree(self.folder)

    def sql(self, statements: str) -> str:
        command: list[str | Path] = [self.tools / "psql", "-qAt", "-v", "ON_ERROR_STOP=1", self.url]
        return subprocess.run(command, input=statements, capture_output=True, text=True, check=True).stdout.strip()

    def catch_up(self, keys: int, runs: int) -> Iterator[tuple[str, ...]]:
        """Both read the same backlog, each from its own slot. `pg_recvlogical` only copies the messages to a file."""
        self.sql(TABLE.format(keys=keys))
        first = measure([self.binary, "load"], self.folder)[0]
        yield "first copy", f"{keys:,}", str(first), f"{keys / first.seconds:,.0f}", "", ""
        for size, changes in [(1000, keys // 2), (1, keys // 10)]:
            ours, theirs = [], []
            for _ in range(runs):
                self.sql(
                    "SELECT pg_create_logical_replication_slot('peer', 'pgoutput'); SET synchronous_commit = off;"
                    f"DO $$ BEGIN FOR n IN 0..{changes // size - 1} LOOP {UPDATE} = ANY (ARRAY("
                    f"SELECT step::bigint * 7919 % {keys} + 1 FROM generate_series(n * {size}, n * {size} + {size - 1}) AS step));"
                    "COMMIT; END LOOP; END $$; CHECKPOINT;"
                )
                peer = ["-d", self.url, "-S", "peer", "--start", "-E", self.sql("SELECT pg_current_wal_flush_lsn()")]
                peer += ["-o", "proto_version=1", "-o", "publication_names=scd", "-f", "peer.log"]
                theirs.append(measure([self.tools / "pg_recvlogical", *peer], self.folder)[0])
                timing, output = measure([self.binary, "load", "--format", "json"], self.folder)
                if json.loads(output)[1]["new_versions"] != changes:
                    raise SystemExit(f"the backlog of {changes} changes gave {output}")
                ours.append(timing)
                (self.folder / "peer.log").unlink()
                self.sql("SELECT pg_drop_replication_slot('peer')")
            cells = [
                cell for own in map(median, (ours, theirs)) for cell in (str(own), f"{changes / own.seconds:,.0f}")
            ]
            yield f"{size:,} to a transaction", f"{changes:,}", *cells

    def follow(self, keys: int, interval: str) -> tuple[str, ...]:
        """From each transaction's commit time to the log line that follows the dimension's commit."""
        (self.folder / "update.sql").write_text(f"\\set id random(1, {keys})\n{UPDATE} = :id;\n")
        start = self.query("SELECT max(_change_id) AS id FROM journal.customers")[0]["id"]
        arguments = ["load", "--follow", "--interval", interval, "--log-format", "json"]
        writer = ["-n", "-f", "update.sql", "-R", str(FOLLOW_RATE), "-T", str(FOLLOW_SECONDS), self.url]
        with (
            (self.folder / "log").open("w") as log,
            subprocess.Popen([self.binary, *arguments], cwd=self.folder, stderr=log) as scd,
        ):
            memory = []
            with subprocess.Popen([self.tools / "pgbench", *writer], cwd=self.folder, stdout=subprocess.DEVNULL):
                for _ in range(FOLLOW_SECONDS * 10):
                    time.sleep(0.1)
                    memory.append(int(Path(f"/proc/{scd.pid}/statm").read_text().split()[1]) // 256)
            time.sleep(6)
            scd.terminate()
        events = [json.loads(line) for line in (self.folder / "log").read_text().splitlines()]
        commits = self.query(f"SELECT _time FROM journal.customers WHERE _change_id > {start} ORDER BY _change_id")
        visible = [event["timestamp"] for event in events if event["message"] == "merged" for _ in range(event["read"])]
        parse = datetime.datetime.fromisoformat
        delays = [(parse(at) - parse(own["_time"])).total_seconds() for own, at in zip(commits, visible, strict=True)]
        third = len(memory) // 3
        peaks = [str(max(part)) for part in (memory[:third], memory[-third:])]
        return f"{statistics.median(delays):.2f}", f"{statistics.quantiles(delays, n=100)[98]:.2f}", *peaks

    def query(self, sql: str) -> list[dict[str, str]]:
        rows: list[dict[str, str]] = json.loads(
            measure([self.binary, "query", "--format", "json", sql], self.folder)[1]
        )
        return rows
