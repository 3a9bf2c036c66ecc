"""Times `scd` beside its peers, and prints Markdown tables. Cells are median seconds (peak MiB)."""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from cluster import Cluster
from contenders import LAKES, VECTORS, Contender, Peer, Scd, Timing, measure, median
from growth import Growth
from live import Live
from options import compare_options
from report import line, table
from workload import SHAPES, Workload

PEERS = ["merge", "rewrite", *LAKES]
OURS = ["`scd` with vectors", "`scd` without"]
RATIO = "With vectors, against the fastest"
EXTRACT = 'format = "extract"'
CSV_TYPES = '\ntypes = { id = "bigint", seats = "bigint", credit_limit = "double", newsletter = "boolean", joined_year = "bigint" }'


class Bench:
    def __init__(self, binary: Path, data: Path, keys: int, runs: int) -> None:
        self.binary, self.data, self.keys, self.runs = binary, data, keys, runs
        self.plain = Workload(data, keys)
        self.growth = Growth(binary, data, keys, runs)

    def race(
        self, name: str, workload: Workload, kind: int, source: Path, peers: Sequence[str] = PEERS, feed: str = ""
    ) -> None:
        """Times one load for every contender in turn, each on a copy of its first load. All must agree on the row counts."""
        with ExitStack() as stack:
            bases: dict[str, Contender] = {peer: stack.enter_context(Peer(workload, kind, peer)) for peer in peers}
            bases["scd"] = stack.enter_context(Scd(workload, kind, self.binary, feed))
            bases["vectors"] = stack.enter_context(Scd(workload, kind, self.binary, feed, options=VECTORS))
            for contender, base in bases.items():
                if source.stem != "initial":
                    base.load(
                        workload.initial("csv" if contender not in peers and source.suffix == ".csv" else "parquet")
                    )
            timings: dict[str, list[Timing]] = {contender: [] for contender in bases}
            counts = set()
            for _ in range(self.runs):
                for contender, base in bases.items():
                    with base.copy() as own:
                        timings[contender].append(own.load(source))
                        counts.add(own.counts())
        if len(counts) != 1:
            sys.exit(f"{name}: the row counts differ: {counts}")
        medians = {contender: median(runs) for contender, runs in timings.items()}
        fastest_peer = min(medians[peer].seconds for peer in peers)
        cells = [f"{medians[contender]}, {medians[contender].written}" for contender in ["vectors", "scd", *peers]]
        line(f"`{name}`", *cells, f"{fastest_peer / medians['vectors'].seconds:.1f}×")

    def repeat(self, base: Scd, source: Path | None) -> Timing:
        def once() -> Timing:
            with base.copy() as own:
                return own.load(source)

        return median(once() for _ in range(self.runs))

    def jobs(self) -> None:
        table("Main jobs, with MB written", "Job", *OURS, *(f"`{peer}`" for peer in PEERS), RATIO)
        self.race("nightly", self.plain, 2, self.plain.nightly())
        self.race("trickle", self.plain, 2, self.plain.trickle())
        self.race("nightly-type1", self.plain, 1, self.plain.nightly())
        self.race("initial", self.plain, 2, self.plain.initial())
        self.race("extract", self.plain, 2, self.plain.extract(), feed=EXTRACT)
        self.race("extract-csv", self.plain, 2, self.plain.extract("csv"), feed=EXTRACT + CSV_TYPES)

    def shapes(self) -> None:
        table("Other shapes, with MB written", "Shape", *OURS, "`ducklake`", RATIO)
        for shape in list(SHAPES)[1:]:
            workload = Workload(self.data, self.keys, shape)
            self.race(shape, workload, 2, workload.nightly(), ["ducklake"])

    def lateness(self) -> None:
        table("Lateness", "Second nightly load", "`scd`", "Late changes", "Dimension files written")
        with Scd(self.plain, 2, self.binary) as base:
            base.load(None)
            base.load(self.plain.day(1))
            for name, source in [
                ("in order", self.plain.day(2)),
                ("1% late", self.plain.late_day(2)),
                ("a copy of the first one's file", self.plain.day(1)),
            ]:
                with base.copy() as own:
                    own.load(source)
                    late, written = own.summary[1]["late"], len(own.data_files() - base.data_files())
                line(name, self.repeat(base, source), f"{late:,}", written)

    def small(self) -> None:
        table("Small loads", "Load", "`scd`")
        hundred = self.plain.debezium("hundred", self.plain.changes(100))
        with Scd(self.plain, 2, self.binary) as base:
            base.load(None)
            line("nothing new", self.repeat(base, None))
            line("100 scattered changes", self.repeat(base, hundred))
            narrow = self.plain.debezium("narrow", self.plain.changes(self.keys // 100, among=self.keys // 50))
            with base.copy() as own:
                own.load(narrow)
                touched = f"{len(own.data_files() - base.data_files())} of {len(base.data_files())} files written"
            line(f"{self.keys // 100:,} changes to 2% of the key range ({touched})", self.repeat(base, narrow))
            with base.copy() as own:
                own.deliver(self.plain.nightly())
                line(
                    "`nightly` through the library",
                    measure([self.binary.parent / "examples" / "load", "scd.toml"], own.folder)[0],
                )
        with Scd(self.plain, 2, self.binary, 'format = "debezium"') as base:
            line("100 changes into a new table", self.repeat(base, hundred))
            with self.plain.nightly().open() as changes:
                for number in range(10_000):
                    (base.folder / "in" / f"{number}.jsonl").write_text("".join(changes.readline() for _ in range(10)))
            line("10,000 files of 10 changes into a new table", self.repeat(base, None))
            base.load(None)
            line("nothing new among 10,000 files", self.repeat(base, None))

    def age(self) -> None:
        table("Age", "Load", "`scd`", "Median of it and the 4 before", "Dimension rows", "Files", "Journal files")
        with Scd(self.plain, 2, self.binary) as own:
            own.load(None)
            timings = []
            for day in range(1, 101):
                timings.append(own.load(self.plain.day(day)))
                for path in [self.plain.day(day), *(own.folder / "in").iterdir()]:
                    path.write_text("")
                self.plain.day(day).unlink()
                if day in (5, 25, 50, 100):
                    journal, dimension = json.loads(own.run("status", "--format", "json")[1])
                    line(
                        day,
                        timings[-1],
                        median(timings[-5:]),
                        f"{dimension['rows']:,}",
                        dimension["files"],
                        journal["files"],
                    )
            line("101, in order", self.repeat(own, self.plain.day(101)), "", "", "", "")
            line("101, 1% late", self.repeat(own, self.plain.late_day(101)), "", "", "", "")
            self.queries(own, 100)

    def queries(self, own: Scd, days: int) -> None:
        table(f"Queries after {days} loads", "Query", "`scd`", "DuckDB", "Times faster")
        facts, files = self.plain.facts(4 * self.keys, days), DeltaTable(own.folder / "warehouse" / "dim").file_uris()
        with (own.folder / "scd.toml").open("a") as config:
            config.write(f'[tables]\norders = "{facts}"\n')
        at = time.strftime("%Y-%m-%d %H:%M:%S+00", time.gmtime(1767225600 + days * self.keys // 2000))
        holds = "d.valid_from <= {0} AND (d.valid_to IS NULL OR {0} < d.valid_to)"
        join = "SELECT d.plan, sum(o.cents) FROM orders o JOIN dim d ON d.id = o.customer_id AND {} GROUP BY 1"
        total = "SELECT plan, count(*), sum(seats) FROM {} GROUP BY 1"

        def duck(sql: str) -> float:
            with duckdb.connect() as db:
                db.sql("SET enable_progress_bar = false")
                started = time.perf_counter()
                db.sql(f"WITH dim AS (FROM read_parquet({files})), orders AS (FROM '{facts}') {sql}").to_arrow_table()
                return time.perf_counter() - started

        key = str(self.keys // 3 | 1)
        for name, command, sql in [
            ("one key's history", ["history", "dim", key], f"FROM dim WHERE id = {key} ORDER BY valid_from"),
            (
                "as-of aggregate",
                ["query", total.format(f"as_of('dim', '{at}')")],
                total.format("dim d WHERE " + holds.format(f"TIMESTAMPTZ '{at}'")),
            ),
            (
                f"join with {4 * self.keys:,} facts",
                ["query", join.format("valid_at(d, o.ordered_at)")],
                join.format(holds.format("o.ordered_at")),
            ),
        ]:
            ours = median(own.run(*command)[0] for _ in range(self.runs))
            theirs = statistics.median(duck(sql) for _ in range(self.runs))
            line(name, ours, f"{theirs:.3f}", f"{theirs / ours.seconds:.1f}×")

    def commands(self) -> None:
        with Scd(self.plain, 2, self.binary) as own:
            own.load(None)
            own.load(self.plain.nightly())
            self.queries(own, 1)
            table("Commands after one nightly load", "Command", "`scd`")
            own.deliver(self.plain.day(1))
            key = str(own.query("SELECT min(id) AS id FROM dim WHERE NOT is_current")[0]["id"])
            for command in [
                f"history dim {key}", f"audit dim {key}", f"as-of dim 2026-01-02 {key}", f"as-of dim 2026-01-02 {key} --known-at 2100-01-01",
                "status", "noise dim", "diff dim 2026-01-01 2026-01-02 --format csv", "as-of dim 2026-01-02 --format csv",
                "as-of dim 2026-01-02 --known-at 2100-01-01 --format csv", "load --dry-run", "rebuild --dry-run", "rebuild",
                "verify", f"changes dim --since {self.keys} --format jsonl",
            ]:  # fmt: skip
                quiet: list[str | Path] = ["/bin/sh", "-c", 'exec "$0" "$@" >/dev/null', self.binary]
                line(
                    f"`scd {command}`",
                    median(measure([*quiet, *command.split()], own.folder)[0] for _ in range(self.runs)),
                )
            for command in [
                "maintain",
                f"forget customers {key} --yes",
                "retract customers --origin in/2026-01-01.jsonl --yes",
            ]:
                with own.copy() as twin:
                    twin.load(None)
                    line(f"`scd {command}`", twin.run(*command.split())[0])
            line(
                "`scd init` on the nightly file",
                own.run("init", str(self.plain.nightly()), "--config", "proposed.toml")[0],
            )

    def decoders(self) -> None:
        table("Decoders", "Format", "File MB", "Seconds to journal", "MB/s", "Changes/s")
        names = ["maxwell", "canal", "goldengate", "wal2json", "dms", "sqlserver", "iidr", "rows-jsonl", "rows-csv"]
        for name, (path, feed) in [
            ("debezium", (self.plain.nightly(), 'format = "debezium"')),
            *((name, self.plain.in_format(name)) for name in names),
        ]:
            runs = []
            for _ in range(self.runs):
                with Scd(self.plain, 2, self.binary, feed) as own:
                    own.load(path)
                    runs.append(own.summary[0]["seconds"])
            size, seconds = path.stat().st_size / 1e6, statistics.median(runs)
            line(
                f"`{name}`",
                f"{size:.0f}",
                f"{seconds:.2f}",
                f"{size / seconds:.0f}",
                f"{self.keys // 10 / seconds:,.0f}",
            )

    def cluster(self) -> None:
        table("On a cluster", "Job", "Local", "Scheduler and two executors", "Tasks of each", "Busy seconds of each")
        with Cluster(self.binary, self.data) as cluster:
            for row in cluster.compare(self.plain):
                line(*row)

    def postgres(self) -> None:
        with Live(self.binary, self.data) as live:
            table("Catching up on a slot", "Backlog", "Changes", "`scd`", "Changes/s", "`pg_recvlogical`", "Changes/s")
            for row in live.catch_up(self.keys // 5, self.runs):
                line(*row)
            table(
                "Following a slot", "Interval", "Median delay", "99th percentile", "Peak MiB, first third", "Last third"
            )
            for interval in ("5s", "200ms"):
                line(f"`{interval}`", *live.follow(self.keys // 5, interval))


SUITES: dict[str, Callable[[Bench], None]] = {
    "jobs": Bench.jobs,
    "shapes": Bench.shapes,
    "catalogue": lambda bench: bench.growth.catalogue(),
    "options": lambda bench: compare_options(bench.binary, bench.plain, bench.runs),
    "lateness": Bench.lateness,
    "small": Bench.small,
    "extracts": lambda bench: bench.growth.extracts(),
    "commands": Bench.commands,
    "decoders": Bench.decoders,
    "postgres": Bench.postgres,
    "cluster": Bench.cluster,
    "remote": lambda bench: bench.growth.remote(Path(os.environ["WEED"])),
    "trickles": lambda bench: bench.growth.trickles(),
    "age": Bench.age,
    "scale": lambda bench: bench.growth.scale(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--scd", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="where inputs and tables go; all suites need 70 GB")
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}")
    bench = Bench(args.scd.resolve(), args.data.resolve(), args.keys, args.runs)
    for suite in args.suites or SUITES:
        SUITES[suite](bench)


if __name__ == "__main__":
    main()
