"""What each option of a dimension or feed adds to the nightly load."""

from pathlib import Path

from contenders import Scd, median
from report import line, table
from workload import TYPES, Workload

DIMENSION_OPTIONS = {
    "none": "",
    "`names`": 'names = { scd_id = "customer_sk", valid_from = "since", valid_to = "until", is_current = "active" }',
    "`open_end`": "open_end = 9999-12-31",
    "`version`": 'version = "version_number"',
    "`deleted`": 'deleted = "is_deleted"',
    "`first_valid_from`": "first_valid_from = 1900-01-01",
    "`columns`": f"columns = {list(TYPES)}",
    "`derive`, a band": "derive = { size = \"CASE WHEN seats < 50 THEN 'small' ELSE 'large' END\" }",
    "`derive`, a mask": 'derive = { email = "sha256(email)" }',
    "`unknown_member`": 'unknown_member = { first_name = "Unknown" }',
}
FEED_OPTIONS = {
    "`expect`": 'expect = { has_seats = "seats > 0" }',
    "`end`": "end = \"CASE WHEN plan = 'team' THEN 4102444800 + seats * 86400 END\"",
}


def compare_options(binary: Path, workload: Workload, runs: int) -> None:
    table("The nightly load with each option", "Option", "`scd`", "Against none")
    bootstrap = f'format = "debezium"\nbootstrap = {{ path = "{workload.initial()}", time = 2026-01-01T00:00:00Z }}'
    plain_seconds = 0.0
    for name in DIMENSION_OPTIONS | FEED_OPTIONS:
        feed = f"{bootstrap}\n{FEED_OPTIONS.get(name, '')}"
        with Scd(workload, 2, binary, feed, options=DIMENSION_OPTIONS.get(name, "")) as base:
            base.load(None)
            timings = []
            for _ in range(2 * runs - 1):
                with base.copy() as own:
                    timings.append(own.load(workload.nightly()))
        timing = median(timings)
        plain_seconds = plain_seconds or timing.seconds
        line(name, timing, f"{timing.seconds / plain_seconds - 1:+.0%}")
