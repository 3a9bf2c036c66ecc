"""A result that is computed as it is read."""

import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa

from ._errors import UsageError
from ._process import Process


class Rows:
    """An Arrow stream that `polars.DataFrame`, `pandas.DataFrame.from_arrow` and DuckDB take as it is.

    It may be larger than the memory, and so can be read only once. Its command stops when it is closed or dropped.
    """

    def __init__(self, command: list[str], text: str = "") -> None:
        self._process = Process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with self._process.input() as pipe, suppress(BrokenPipeError):
            pipe.write(text.encode())
        with self._process.output() as pipe:
            self._reader = pa.ipc.open_stream(pipe)
        self.schema: pa.Schema = self._reader.schema
        self._is_unread = True
        # Most errors come before the first rows, and so are raised by the call that caused them.
        self._first_batch = self._next_batch()

    # Not `__iter__`, with which `pandas.DataFrame(rows)` would make a row of each batch.
    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows, one record batch at a time."""
        # DuckDB asks for the stream several times, so only asking for its rows uses it up.
        if not self._is_unread:
            raise already_read()
        self._is_unread = False
        batch = self._first_batch
        self._first_batch = None
        try:
            while batch is not None:
                yield batch
                batch = self._next_batch()
        finally:
            self.close()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self.batches()).__arrow_c_stream__(requested_schema)

    def read_all(self) -> pa.Table:
        """All the rows in memory, where they can be read any number of times."""
        return pa.Table.from_batches(self.batches(), self.schema)

    def close(self) -> None:
        """Stops the command, if it still runs."""
        self._is_unread = False
        self._process.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _next_batch(self) -> pa.RecordBatch | None:
        with self._process.output() as pipe:
            if pipe.closed:
                raise already_read()
            batch = next(self._reader, None)
        if batch is None:
            self._process.finish()
        return batch


def already_read() -> UsageError:
    return UsageError("these rows have been read or closed", "to use them twice, keep the table from `read_all()`")
