"""Finds the binary of this package's wheel. The PATH is not asked, since it may lead to another version."""

import sys
import sysconfig
from pathlib import Path


def find_scd_bin() -> str:
    """The path of the `scd` binary that was installed with this package."""
    packages = Path(__file__).absolute().parent.parent
    folders = [
        packages / "bin",  # pip install --target
        packages.parent.parent.parent / "bin",  # a virtual environment, --prefix or uv run --with
        Path(sysconfig.get_path("scripts")),
        Path(sysconfig.get_path("scripts", vars={"base": sys.base_prefix})),
        Path(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))),
    ]
    for folder in folders:
        if (folder / "scd").is_file():
            return str(folder / "scd")
    searched = ", ".join(dict.fromkeys(map(str, folders)))
    raise FileNotFoundError(f"there is no scd in {searched}\nhint: install the wheel, or give Project a `binary`")
