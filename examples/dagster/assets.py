"""A dimension as a Dagster asset. Change a plan in customers.csv between two runs of:

dagster asset materialize -f examples/dagster/assets.py --select '*'
"""

from pathlib import Path

import dagster as dg
import polars as pl

import delta_scd

FOLDER = Path(__file__).parent


@dg.asset
def customers() -> pl.DataFrame:
    """The table as it is today. Here it comes from a file, in place of an API or a database."""
    return pl.read_csv(FOLDER / "customers.csv")


@dg.asset(kinds={"deltalake"})
def dim_customer(customers: pl.DataFrame) -> dg.MaterializeResult[None]:
    """Every version of each customer. If the load fails, so does the run, with the error and its hint."""
    summary = delta_scd.Project(FOLDER / "scd.toml").load("dim_customer", data=customers)
    counts = pl.DataFrame(summary).row(by_predicate=pl.col("dimension") == "dim_customer", named=True)
    return dg.MaterializeResult(metadata={name: counts[name] for name in ["new_keys", "new_versions", "deletes"]})
