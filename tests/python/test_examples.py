"""The Dagster example, and the code in the manual."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl

import delta_scd

REPOSITORY = Path(__file__).parents[2]


def test_a_load_as_a_dagster_asset(tmp_path):
    folder = shutil.copytree(
        REPOSITORY / "examples/dagster", tmp_path / "example", ignore=shutil.ignore_patterns("warehouse")
    )
    (tmp_path / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")

    def materialize(day):
        return subprocess.run(
            [sys.executable, "-m", "dagster", "asset", "materialize", "-f", folder / "assets.py", "--select", "*"],
            env=os.environ | {"DAGSTER_HOME": str(tmp_path), "SCD_NOW": f"{day}T00:00:00Z"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )

    first = materialize("2024-03-01")
    assert first.returncode == 0, first.stderr
    customers = folder / "customers.csv"
    customers.write_text(customers.read_text().replace("free", "pro"))
    second = materialize("2024-03-02")
    assert second.returncode == 0, second.stderr
    history = delta_scd.Project(folder / "scd.toml").history("dim_customer", 1)
    assert pl.DataFrame(history)["plan"].to_list() == ["free", "pro"]


def test_the_manual_runs(tmp_path, monkeypatch):
    page = (REPOSITORY / "docs/python.md").read_text()
    monkeypatch.chdir(tmp_path)
    [config] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    Path("scd.toml").write_text(config)
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout == "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))
