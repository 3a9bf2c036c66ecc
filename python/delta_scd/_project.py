"""The commands of `scd` as methods. Each only puts its arguments together."""

import os
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa

from ._binary import find_scd_bin
from ._frames import Frame
from ._process import run
from ._rows import Rows

Key = str | int | Decimal | UUID | date | datetime
"""The value of one column of a key."""

Time = str | int | date | datetime
"""A time, a sequence number, or text such as "yesterday" or "7d". Without a zone it is in the feed's `timezone`."""


class Project:
    """The feeds and dimensions of one `scd.toml`, which each call reads anew. A failure raises an `ScdError`."""

    def __init__(
        self,
        config: str | os.PathLike[str] = "scd.toml",
        *,
        memory: str | None = None,
        threads: int | None = None,
        binary: str | os.PathLike[str] | None = None,
    ) -> None:
        """`memory`, such as "1GiB", and `threads` limit each call. `binary` takes the place of the wheel's `scd`."""
        self._start = [
            os.fspath(binary or find_scd_bin()),
            *options(config=os.path.abspath(config), memory=memory, threads=threads),
            *options(format="arrow", log_format="json"),
        ]

    def load(
        self,
        *names: str,
        data: Frame | None = None,
        as_of: str | date | datetime | None = None,
        dry_run: bool = False,
        allow_deletes: bool = False,
        trust_order: bool = False,
        resync: bool = False,
        take_over: bool = False,
    ) -> pa.Table:
        """Loads what is new in the named feeds and dimensions, or in all, and returns a row of counts for each.

        `data` goes to the feed whose `path` is "-". The other options are those of `scd load`.
        """
        chosen = options(
            stdin=data is not None,
            as_of=as_of,
            dry_run=dry_run,
            allow_deletes=allow_deletes,
            trust_order=trust_order,
            resync=resync,
            take_over=take_over,
        )
        return run(self._command("load", chosen, *names), data)

    def query(self, sql: str) -> Rows:
        """Runs one or more statements over the dimensions, journals and tables, and gives the last result."""
        return Rows(self._command("query", []), sql)

    def history(self, dimension: str, *key: Key, where: str | None = None) -> Rows:
        """One key's versions, oldest first, or those of each key of which any version meets the SQL in `where`."""
        return Rows(self._command("history", options(where=where), dimension, *key))

    def as_of(self, dimension: str, time: Time, *key: Key, known_at: Time | None = None) -> Rows:
        """The dimension, or one key of it, at `time`. `known_at` leaves out the changes that were loaded later."""
        return Rows(self._command("as-of", options(known_at=known_at), dimension, time, *key))

    def diff(self, dimension: str, start: Time, end: Time) -> Rows:
        """What was added, removed and changed between two times: one row for each key and column."""
        return Rows(self._command("diff", [], dimension, start, end))

    def audit(self, dimension: str, *key: Key, since: Time | None = None) -> Rows:
        """Each change to one key, and what came of it. With `since` and no key, those to all keys."""
        return Rows(self._command("audit", options(since=since), dimension, *key))

    def status(self, *, check: bool = False) -> pa.Table:
        """The state, lag and size of each feed and dimension. With `check`, one that is not healthy is an error."""
        return run(self._command("status", options(check=check)))

    def _command(self, name: str, chosen: list[str], *values: Key) -> list[str]:
        # After "--", a value such as "--help" is no option.
        return [*self._start, name, *chosen, "--", *map(str, values)]


def options(**values: object) -> list[str]:
    """The command line's words for the options that are set. With "=", a value such as "-5" is no option."""
    words = []
    for name, value in values.items():
        option = "--" + name.replace("_", "-")
        if value is True:
            words.append(option)
        elif value is not None and value is not False:
            words.append(f"{option}={value}")
    return words
