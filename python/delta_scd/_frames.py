"""Writes a data frame as an Arrow IPC stream."""

from contextlib import suppress
from typing import IO, Any, Protocol

import pyarrow as pa

# The binary holds one batch at a time, and a frame often comes as a single batch.
BATCH_BYTES = 8 << 20
# A batch that is itself a slice seems to have all the bytes of its whole.
LEAST_ROWS = 1024


class Frame(Protocol):
    """Any rows with Arrow's stream interface: a Polars or pandas frame, a DuckDB relation, a PyArrow table or reader."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def write_stream(batches: pa.RecordBatchReader, pipe: IO[bytes]) -> None:
    """Ends early if the binary stops reading, which then reports why."""
    schema = pa.schema(map(without_views, batches.schema), batches.schema.metadata)
    # Not a `with` block, which would mark the stream as whole even after a failure.
    writer = pa.ipc.new_stream(pipe, schema)
    for batch in batches:
        step = max(LEAST_ROWS, batch.num_rows * BATCH_BYTES // max(1, batch.get_total_buffer_size()))
        for start in range(0, batch.num_rows, step):
            try:
                writer.write_batch(batch.slice(start, step).cast(schema))
            except BrokenPipeError:
                return
    with suppress(BrokenPipeError):
        writer.close()


def without_views(field: pa.Field) -> pa.Field:
    """A slice of string views, which Polars uses for all text, would be written with the text of its whole batch."""
    data_type = field.type
    if pa.types.is_string_view(data_type):
        return field.with_type(pa.large_string())
    if pa.types.is_binary_view(data_type):
        return field.with_type(pa.large_binary())
    if pa.types.is_struct(data_type):
        return field.with_type(pa.struct(map(without_views, data_type)))
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type):
        return field.with_type(pa.large_list(without_views(data_type.value_field)))
    return field
