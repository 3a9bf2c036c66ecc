"""Whether a load's cost follows its batch: as the table grows, as it ages, and on an object store."""

import os
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from catalogue import FEED, Catalogue
from contenders import VECTORS, Scd, Timing, median
from remote import SlowS3
from report import line, table
from workload import Workload

SMALL_BATCH = 5_000
FULL_SCAN = "SELECT count(*), sum(seats), sum(credit_limit), max(email), max(street), count(DISTINCT plan) FROM dim"


@dataclass
class Growth:
    binary: Path
    data: Path
    keys: int
    runs: int

    def small_batch(self, workload: Workload, day: int) -> Path:
        return workload.debezium(f"small-{day}", workload.changes(SMALL_BATCH, day))

    def scale(self) -> None:
        table(
            "Scale, with deletion vectors",
            *("Keys", "First load, `--memory 1GiB`", f"{SMALL_BATCH:,} scattered changes", "MB that those wrote"),
        )
        for keys in (self.keys, 10 * self.keys):
            workload = Workload(self.data, keys)
            with Scd(workload, 2, self.binary, arguments=["--memory", "1GiB"], options=VECTORS) as own:
                first = own.load(None)
                small = median(own.load(self.small_batch(workload, day)) for day in range(1, 2 * self.runs))
            line(f"{keys:,}", first, small, small.written)

    def trickles(self) -> None:
        table(
            f"Loads of {SMALL_BATCH:,} changes in a row", "Loads", "Median", "Slowest", "Mean MB written", "Full scan"
        )
        workload = Workload(self.data, self.keys)
        with Scd(workload, 2, self.binary, options=VECTORS) as own:
            own.load(None)

            def scan() -> Timing:
                return median(own.run("query", FULL_SCAN)[0] for _ in range(2 * self.runs - 1))

            line(0, "", "", "", scan())
            timings = [own.load(self.small_batch(workload, day)) for day in range(1, 201)]
            slowest = max(timings, key=lambda timing: timing.seconds)
            written = statistics.mean(timing.written_bytes for timing in timings) / 1e6
            line(len(timings), median(timings), slowest, f"{written:.1f}", scan())

    def catalogue(self) -> None:
        table("A product catalogue", "Job", "`scd`", "With deletion vectors", "DuckDB rewrite")
        workload = Workload(self.data, self.keys)
        catalogue = Catalogue(workload)
        firsts: dict[str, list[Timing]] = {"": [], VECTORS: []}
        laters: dict[str, list[Timing]] = {"": [], VECTORS: []}
        rewrites = []
        for _ in range(self.runs):
            for options in ["", VECTORS]:
                with Scd(workload, 2, self.binary, FEED, options=options, key=["sku"]) as own:
                    firsts[options].append(own.load(catalogue.initial()))
                    for path in catalogue.changes():
                        os.link(path, own.folder / "in" / path.name)
                    laters[options].append(own.load(None))
            with Scd(workload, 2, self.binary) as scratch:
                rewrites.append(catalogue.rewrite_with_duckdb(scratch.folder))
        for index, (job, timings) in enumerate([("first load", firsts), ("changes in 60 files", laters)]):
            theirs = statistics.median(rewrite[index] for rewrite in rewrites)
            line(job, *map(median, timings.values()), f"{theirs:.2f}")

    def extracts(self) -> None:
        table("A thousand extracts of 1,000 keys", "Load", "`scd`")
        with Scd(Workload(self.data, self.keys), 2, self.binary, 'format = "extract"') as own:

            def write_extract(day: int) -> None:
                name = time.strftime("%Y-%m-%d.csv", time.gmtime(1577836800 + 86400 * day))
                rows = "".join(f"{key},plan {(key + day) // 100}\n" for key in range(1000))
                (own.folder / "in" / name).write_text(f"id,plan\n{rows}")

            for day in range(1000):
                write_extract(day)
            line("all at once", own.load(None))
            write_extract(1000)
            line("one more", own.load(None))

    def remote(self, weed: Path) -> None:
        table("On S3, with 40 ms added to each request", "Command", "`scd`", "Requests", "In a row", "MB moved")
        workload = Workload(self.data, self.keys // 5)
        with SlowS3(weed, self.data) as store:
            for name, options in [("copying", ""), ("marking", VECTORS)]:
                with Scd(workload, 2, self.binary, options=options, warehouse=f"s3://bench/{name}") as own:
                    own.load(None)
                    for day in range(1, 15):
                        batch = workload.debezium(f"hundred-{day}", workload.changes(100, day))
                        store.take_requests()
                        timing = own.load(batch)
                    line(f"100 changes, {name}", timing, *store.take_requests())
                    line(f"nothing new, {name}", own.load(None), *store.take_requests())
                    line(f"`history` of a key, {name}", own.run("history", "dim", "777")[0], *store.take_requests())
                    forget = own.run("forget", "customers", "777", "--yes")[0]
                    line(f"`forget` a key, {name}", forget, *store.take_requests())
