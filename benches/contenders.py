"""Runs `scd` and the peers, each on a table of its own, and measures them."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from workload import Workload

# A child's peak memory starts at that of its parent, so a small process starts it and takes the readings.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss // 1024, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""
VECTORS = "deletion_vectors = true"
LAKES = ["ducklake", "sail"]


@dataclass
class Timing:
    seconds: float
    peak_mib: int
    written_bytes: int = 0

    @property
    def written(self) -> str:
        """In MB."""
        return f"{self.written_bytes / 1e6:,.{1 if self.written_bytes < 1e7 else 0}f}"

    def __str__(self) -> str:
        return f"{self.seconds:.{3 if self.seconds < 0.2 else 2}f} ({self.peak_mib:,})"


def median(timings: Iterable[Timing]) -> Timing:
    """The median time, with the highest peak."""
    runs = list(timings)
    written_bytes = statistics.median_high(run.written_bytes for run in runs)
    return Timing(statistics.median(run.seconds for run in runs), max(run.peak_mib for run in runs), written_bytes)


def table_files(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file() and path.parent.name != "in"}


def measure(command: Sequence[str | Path], folder: Path) -> tuple[Timing, str]:
    os.sync()
    sizes_before = table_files(folder)
    done = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER, *command], cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    seconds, peak = done.stderr.splitlines()[-1].split()
    written_bytes = sum(max(0, size - sizes_before.get(path, 0)) for path, size in table_files(folder).items())
    return Timing(float(seconds), int(peak), written_bytes), done.stdout


def link_or_copy(source: str, target: str) -> None:
    """Only DuckDB's own file is ever changed in place."""
    if source.endswith((".duckdb", ".wal")):
        shutil.copy(source, target)
    else:
        os.link(source, target)


class Contender:
    """A folder with one dimension in it, which goes when the `with` block ends."""

    def __init__(self, workload: Workload, kind: int) -> None:
        self.workload, self.kind = workload, kind
        self.folder = Path(tempfile.mkdtemp(dir=workload.folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"folder": Path(tempfile.mkdtemp(dir=self.workload.folder))}
        shutil.copytree(self.folder, twin.folder, copy_function=link_or_copy, dirs_exist_ok=True)
        return twin

    def load(self, source: Path) -> Timing:
        raise NotImplementedError

    def counts(self) -> tuple[int, int]:
        """The table's rows, and those of them that are current."""
        raise NotImplementedError


class Peer(Contender):
    """Timed without Python's start-up."""

    def __init__(self, workload: Workload, kind: int, name: str) -> None:
        super().__init__(workload, kind)
        self.name = name
        self.result: dict[str, Any] = {}

    def load(self, source: Path) -> Timing:
        python = os.environ["LAKES_PYTHON"] if self.name in LAKES else sys.executable
        script = Path(__file__).resolve().with_name("lakes.py" if self.name in LAKES else "peers.py")
        timing, output = measure(
            [python, "-Wignore", script, self.name, str(self.kind), self.workload.shape_name, source, "dim"],
            self.folder,
        )
        self.result = json.loads(output)
        return Timing(self.result["seconds"], timing.peak_mib, timing.written_bytes)

    def counts(self) -> tuple[int, int]:
        return self.result["rows"], self.result["current"]


class Scd(Contender):
    """Timed as a whole process. Without `feed` it takes Debezium after a bootstrap. `options` are the dimension's."""

    def __init__(
        self,
        workload: Workload,
        kind: int,
        binary: Path,
        feed: str = "",
        arguments: Sequence[str] = (),
        options: str = "",
        key: Sequence[str] = (),
        warehouse: str = "warehouse",
    ) -> None:
        super().__init__(workload, kind)
        self.binary, self.arguments, self.has_bootstrap = binary, arguments, not feed
        self.summary: list[dict[str, Any]] = []
        feed = (
            feed or f'format = "debezium"\nbootstrap = {{ path = "{workload.initial()}", time = 2026-01-01T00:00:00Z }}'
        )
        (self.folder / "in").mkdir()
        (self.folder / "scd.toml").write_text(
            f'warehouse = "{warehouse}"\n'
            f'[feeds.customers]\npath = "in/"\nkey = {json.dumps(list(key or workload.shape.key))}\n{feed}\n'
            f'[dimensions.dim]\nfeed = "customers"\ntype = {kind}\nnoise = ["last_viewed_*"]\n{options}\n'
        )

    def run(self, *arguments: str) -> tuple[Timing, str]:
        return measure([self.binary, *arguments, *self.arguments], self.folder)

    def deliver(self, source: Path) -> None:
        day = time.strftime("%Y-%m-%d", time.gmtime(1767225600 + 86400 * len(os.listdir(self.folder / "in"))))
        os.link(source, self.folder / "in" / f"{day}{source.suffix}")

    def load(self, source: Path | None) -> Timing:
        if source and not (self.has_bootstrap and source.stem == "initial"):
            self.deliver(source)
        timing, output = self.run("load", "--format", "json")
        self.summary = json.loads(output)
        return timing

    def query(self, sql: str) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = json.loads(self.run("query", "--format", "json", sql)[1])
        return rows

    def counts(self) -> tuple[int, int]:
        (row,) = self.query(
            f"SELECT count(*) AS n, count(*) FILTER (WHERE {'is_current' if self.kind == 2 else 'true'}) AS c FROM dim"
        )
        return row["n"], row["c"]

    def data_files(self) -> set[str]:
        return {path.name for path in (self.folder / "warehouse" / "dim").glob("*.parquet")}
