"""Times `scd` with and without a cluster on this machine. That shows what a cluster costs, and not what it gains."""

import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from contenders import Scd, Timing
from workload import Workload

JOIN = "SELECT plan, sum(cents) FROM facts JOIN dim ON id = customer_id AND valid_at(dim, ordered_at) GROUP BY plan"


def address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as own:
        return f"127.0.0.1:{own.getsockname()[1]}"


class Cluster:
    """A scheduler, and two executors with one thread each."""

    def __init__(self, binary: Path, data: Path) -> None:
        self.binary, self.folder, self.url = binary, Path(tempfile.mkdtemp(dir=data)), address()
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, log: str, *arguments: str) -> None:
        with (self.folder / log).open("w") as file:
            command: list[str | Path] = [self.binary, "cluster", *arguments, "--log-format", "json"]
            self.processes.append(subprocess.Popen(command, stderr=file))
        time.sleep(1)

    def __enter__(self) -> Self:
        self.start("scheduler", "scheduler", "--listen", self.url)
        for log in "01":
            self.start(log, "executor", "--scheduler", self.url, "--listen", address(), "--threads", "1")
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        shutil.rmtree(self.folder)

    def tasks(self) -> list[list[float]]:
        """The seconds of each task that each executor has done for loads."""
        logs = [map(json.loads, (self.folder / log).read_text().splitlines()) for log in "01"]
        return [[event["seconds"] for event in log if event["message"] == "task done"] for log in logs]

    def compare(self, workload: Workload) -> Iterator[tuple[str, ...]]:
        remote = ["--cluster", self.url]
        with (
            Scd(workload, 2, self.binary) as here,
            Scd(workload, 2, self.binary, arguments=remote) as there,
        ):
            for own in (here, there):
                with (own.folder / "scd.toml").open("a") as config:
                    config.write(f'[tables]\nfacts = "{workload.facts(20_000_000, 1)}"\n')
            jobs: dict[str, Callable[[Scd], Timing]] = {
                "`initial`": lambda own: own.load(workload.initial()),
                "`nightly`": lambda own: own.load(workload.nightly()),
                "`trickle`": lambda own: own.load(workload.trickle()),
                "`rebuild`": lambda own: own.run("rebuild")[0],
                "Point-in-time join": lambda own: own.run("query", JOIN)[0],
            }
            for name, job in jobs.items():
                before, seconds = self.tasks(), [f"{job(own).seconds:.2f}" for own in (here, there)]
                tasks = [now[len(old) :] for old, now in zip(before, self.tasks(), strict=True)]
                shares = [(str(len(own)), f"{sum(own):.1f}") for own in tasks if any(tasks)]
                yield name, *seconds, *(" and ".join(share[at] for share in shares) for at in (0, 1))
            digest = "SELECT count(*), sum(scd_id), sum(id), max(valid_to) FROM dim"
            if here.run("query", digest)[1] != there.run("query", digest)[1]:
                raise SystemExit("the cluster's table differs from the local one")
