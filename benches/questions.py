"""A dozen questions about history, put to `scd query` and to DuckDB, which must give the same answers.

`scd` is timed as a whole process, and DuckDB after its start-up and with the list of files given. DuckDB reads
no deletion vectors from plain Parquet, so it always gets the table without them, which has the same rows.
The tables are made on the first run and then kept.
"""

import argparse
import csv
import io
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from report import line, table
from workload import Workload

START = datetime(2026, 1, 1, tzinfo=UTC)
DIMENSIONS = {"dim": "", "marked": "deletion_vectors = true\n"}
BY_KEY = "(PARTITION BY id ORDER BY valid_from)"
Rows = list[list[str]]


def holds(when: str) -> str:
    return f"d.valid_from <= {when} AND (d.valid_to IS NULL OR {when} < d.valid_to)"


def questions(key: int, email: str, span: timedelta) -> dict[str, str]:
    """The SQL is the same for both, with `{dim}` for the table. The changes fill `span`."""

    def at(share: float) -> str:
        return f"TIMESTAMPTZ '{(START + span * share).isoformat()}'"

    period_ends = ", ".join(
        f"count(*) FILTER (WHERE {holds(at(month / 12))}) AS month_{month}" for month in range(1, 13)
    )
    return {
        "one key": f"SELECT scd_id, email, city, plan, seats FROM {{dim}} WHERE id = {key} ORDER BY valid_from",
        "look-up by e-mail": f"SELECT scd_id, id, city, plan FROM {{dim}} WHERE email = '{email}' ORDER BY 1",
        "as-of counts": f"SELECT plan, count(*), sum(seats) FROM {{dim}} d WHERE {holds(at(0.5))} GROUP BY 1 ORDER BY 1",
        "month-end counts": f"SELECT plan, {period_ends} FROM {{dim}} d GROUP BY 1 ORDER BY 1",
        "distinct among current": "SELECT country, count(DISTINCT city) FROM {dim} WHERE is_current GROUP BY 1 ORDER BY 1",
        "transitions": f"""SELECT old, plan, count(*) FROM (SELECT plan, lag(plan) OVER {BY_KEY} AS old FROM {{dim}})
            WHERE old <> plan GROUP BY 1, 2 ORDER BY 1, 2""",
        "time in each state": """SELECT plan, count(*), CAST(round(avg(extract(epoch FROM valid_to - valid_from))) AS BIGINT)
            FROM {dim} WHERE NOT is_current GROUP BY 1 ORDER BY 1""",
        "most changed keys": "SELECT id, count(*) AS versions FROM {dim} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
        "recent changes": f"SELECT country, count(*) FROM {{dim}} WHERE valid_from >= {at(0.95)} GROUP BY 1 ORDER BY 1",
        "first plans": f"""SELECT plan, count(*) FROM (SELECT plan, row_number() OVER {BY_KEY} AS n FROM {{dim}})
            WHERE n = 1 GROUP BY 1 ORDER BY 1""",
        "keys that left": """SELECT count(*) FROM (SELECT id FROM {dim} GROUP BY id HAVING NOT bool_or(is_current))""",
        "point-in-time join": f"""SELECT d.plan, sum(o.cents) FROM orders o
            JOIN {{dim}} d ON d.id = o.customer_id AND {holds("o.ordered_at")} GROUP BY 1 ORDER BY 1""",
    }


class Warehouse:
    """One feed with both dimensions, after the first load and so many nightly ones."""

    def __init__(self, binary: Path, workload: Workload, loads: int) -> None:
        self.binary = binary
        self.folder = workload.folder / f"questions-{loads}"
        self.orders = workload.facts(2 * workload.keys, loads)
        self.span = timedelta(milliseconds=(loads + 1) * workload.keys)
        self.key = workload.keys // 3 | 1
        if not (self.folder / "done").exists():
            self.fill(workload, loads)
        self.files = DeltaTable(self.folder / "warehouse" / "dim").file_uris()

    def fill(self, workload: Workload, loads: int) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        (self.folder / "in").mkdir(parents=True)
        config = (
            f'[tables]\norders = "{self.orders}"\n[feeds.customers]\npath = "in/"\nkey = ["id"]\nformat = "debezium"\n'
            f'bootstrap = {{ path = "{workload.initial()}", time = 2026-01-01T00:00:00Z }}\n'
        )
        for name, option in DIMENSIONS.items():
            config += f'[dimensions.{name}]\nfeed = "customers"\ntype = 2\nnoise = ["last_viewed_*"]\n{option}'
            config += 'properties = { "delta.deletedFileRetentionDuration" = "interval 0 seconds" }\n'
        (self.folder / "scd.toml").write_text(config)
        self.run("load")
        for day in range(1, loads + 1):
            delivered = workload.day(day).rename(self.folder / "in" / f"{day}.jsonl")
            self.run("load")
            delivered.unlink()
        (self.folder / "done").touch()

    def run(self, *arguments: str) -> str:
        return subprocess.run(
            [self.binary, *arguments], cwd=self.folder, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def ask(self, sql: str) -> Rows:
        return list(csv.reader(io.StringIO(self.run("query", "--format", "csv", sql))))[1:]

    def connect(self) -> duckdb.DuckDBPyConnection:
        database = duckdb.connect()
        database.sql("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        return database

    def ask_duckdb(self, database: duckdb.DuckDBPyConnection, sql: str) -> Rows:
        tables = f"dim AS (FROM read_parquet({self.files})), orders AS (FROM '{self.orders}')"
        return [[str(value) for value in row] for row in database.execute(f"WITH {tables} {sql}").fetchall()]


def cpu_seconds() -> float:
    """Of this process and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@dataclass
class Stopwatch:
    clock: Callable[[], float]
    runs: int

    def once(self, job: Callable[[], object]) -> float:
        started = self.clock()
        job()
        return self.clock() - started

    def median(self, job: Callable[[], object]) -> float:
        return statistics.median(self.once(job) for _ in range(self.runs))

    def median_in_duckdb(self, warehouse: Warehouse, sql: str) -> float:
        """Each run has a new database, so that none finds the files in its cache."""
        seconds = []
        for _ in range(self.runs):
            with warehouse.connect() as database:
                seconds.append(self.once(partial(warehouse.ask_duckdb, database, sql)))
        return statistics.median(seconds)


def race(warehouse: Warehouse, stopwatch: Stopwatch, only: str) -> None:
    [[email]] = warehouse.ask(f"SELECT min(email) FROM dim WHERE id = {warehouse.key}")
    ratios: dict[str, list[float]] = {name: [] for name in DIMENSIONS}
    for title, template in questions(warehouse.key, email, warehouse.span).items():
        if only not in title:
            continue
        with warehouse.connect() as database:
            expected = warehouse.ask_duckdb(database, template.format(dim="dim"))
        theirs = stopwatch.median_in_duckdb(warehouse, template.format(dim="dim"))
        cells = []
        for name in DIMENSIONS:
            sql = template.format(dim=name)
            if warehouse.ask(sql) != expected:
                sys.exit(f"{title}: the answer on `{name}` is not DuckDB's")
            ours = stopwatch.median(partial(warehouse.ask, sql))
            ratios[name].append(theirs / ours)
            cells.append(f"{ours:.3f}, {theirs / ours:.1f}×")
        line(title, f"{theirs:.3f}", *cells)
    if ratios["dim"]:
        line("Geometric mean", "", *(f"{statistics.geometric_mean(own):.1f}×" for own in ratios.values()))


def time_commands(warehouse: Warehouse, stopwatch: Stopwatch) -> None:
    [[email]] = warehouse.ask(f"SELECT min(email) FROM dim WHERE id = {warehouse.key}")
    since = (START + warehouse.span * 0.99).isoformat()
    result = warehouse.folder / "result.delta"
    as_json = """('{"city": "' || city || '"}')"""
    as_array = "('{' || city || ',' || country || '}')"
    # EXPLAIN ANALYZE reads every row and prints none.
    every_column = "EXPLAIN ANALYZE SELECT * FROM {}"
    commands = {
        "`history --where` by e-mail": ["history", "dim", "--where", f"email = '{email}'"],
        "`audit --since`, for the last 1% of the time": ["audit", "dim", "--since", since, "--format", "csv"],
        "`trend --by plan --every day`": ["trend", "dim", "--by", "plan", "--every", "day"],
        "`trend --by plan --moves`": ["trend", "dim", "--by", "plan", "--moves"],
        "`->>` on each row": ["query", f"SELECT count({as_json} ->> 'city') FROM dim"],
        "`::text[]` on each row": ["query", f"SELECT sum(cardinality({as_array}::text[])) FROM dim"],
        "`query -o`, the current rows as a Delta table": [
            "query",
            "SELECT * FROM dim WHERE is_current",
            "-o",
            str(result),
        ],
        "a scan of every column": ["query", every_column.format("dim")],
        "the same with deletion vectors": ["query", every_column.format("marked")],
    }
    for title, arguments in commands.items():
        line(title, f"{stopwatch.median(partial(warehouse.run, *arguments)):.3f}")
    shutil.rmtree(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scd", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="where inputs and tables go; they need 6 GB")
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--loads", type=int, nargs="+", default=[1, 20], help="the ages of the tables")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="count processor time, which suits a busy machine")
    parser.add_argument("--only", default="", metavar="TEXT", help="the questions with this in their title")
    args = parser.parse_args()
    workload = Workload(args.data.resolve(), args.keys)
    warehouses = [Warehouse(args.scd.resolve(), workload, loads) for loads in args.loads]
    stopwatch = Stopwatch(cpu_seconds if args.cpu else time.perf_counter, args.runs)
    os.sync()
    for loads, warehouse in zip(args.loads, warehouses, strict=True):
        table(f"Questions after load {loads}", "Question", "DuckDB", "`scd`", "`scd` with deletion vectors")
        race(warehouse, stopwatch, args.only)
    if args.only in "commands":
        table(f"Commands after load {args.loads[0]}", "Command", "Seconds")
        time_commands(warehouses[0], stopwatch)


if __name__ == "__main__":
    main()
