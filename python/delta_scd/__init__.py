"""Load change feeds into Delta Lake tables as slowly changing dimensions, and query their history.

Each call runs the `scd` binary that came with this package, and rows pass both ways as Arrow.
"""

from ._binary import find_scd_bin
from ._errors import (
    ConflictError,
    DamagedError,
    GapError,
    InputError,
    QueryError,
    ScdError,
    StorageError,
    UsageError,
)
from ._frames import Frame
from ._project import Key, Project, Time
from ._rows import Rows

__all__ = [
    "ConflictError",
    "DamagedError",
    "Frame",
    "GapError",
    "InputError",
    "Key",
    "Project",
    "QueryError",
    "Rows",
    "ScdError",
    "StorageError",
    "Time",
    "UsageError",
    "find_scd_bin",
]
