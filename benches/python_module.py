"""Times the Python module against the command line: a first load of the customers, and a query for all of them.

    python benches/python_module.py --scd target/release/scd --data target/bench-data

It needs the packages in benches/requirements.txt, and takes the module from the checkout.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl

from report import line, table
from workload import Workload

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
import delta_scd

CONFIG = (
    '[feeds.customers]\npath = "-"\nformat = "extract"\nkey = "id"\n[dimensions.dim]\nfeed = "customers"\ntype = 2\n'
)


def median_seconds(runs: int, work: Callable[[], object], prepare: Callable[[], None] = lambda: None) -> str:
    seconds = []
    for _ in range(runs):
        prepare()
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return f"{statistics.median(seconds):.3f}"


def compare(binary: Path, customers: Path, folder: Path, runs: int) -> None:
    (folder / "scd.toml").write_text(CONFIG)
    (folder / "files.toml").write_text(CONFIG.replace('"-"', f'"{customers}"'))
    project = delta_scd.Project(folder / "scd.toml", binary=binary)
    frame = pl.read_parquet(customers)
    pandas_frame = frame.to_pandas()

    def scd(*arguments: str) -> None:
        subprocess.run([binary, *arguments], cwd=folder, stdout=subprocess.DEVNULL, check=True)

    def remove_warehouse() -> None:
        shutil.rmtree(folder / "warehouse", ignore_errors=True)

    table(f"The Python module on {len(frame):,} rows", "Job", "Way", "Seconds")
    loads: dict[str, Callable[[], object]] = {
        "`scd load` of a Parquet file": lambda: scd("load", "--config=files.toml"),
        "`load(data=…)` of a Polars frame": lambda: project.load(data=frame),
        "`load(data=…)` of a pandas frame": lambda: project.load(data=pandas_frame),
    }
    for way, load in loads.items():
        line("First load", way, median_seconds(runs, load, remove_warehouse))

    everything = "SELECT * FROM dim"
    if len(pl.DataFrame(project.query(everything))) != len(frame):
        sys.exit("the dimension does not have the frame's rows")
    line(
        "All rows",
        "`scd query --format arrow`",
        median_seconds(runs, lambda: scd("query", "--format=arrow", everything)),
    )
    line("All rows", "`query` into Polars", median_seconds(runs, lambda: pl.DataFrame(project.query(everything))))
    line("One key", "`scd history`", median_seconds(runs, lambda: scd("history", "dim", "7")))
    line("One key", "`history` into Polars", median_seconds(runs, lambda: pl.DataFrame(project.history("dim", 7))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scd", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="where the input is made and kept")
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    workload = Workload(arguments.data.absolute(), arguments.keys)
    with tempfile.TemporaryDirectory(dir=workload.folder) as folder:
        compare(arguments.scd.absolute(), workload.initial(), Path(folder), arguments.runs)


if __name__ == "__main__":
    main()
