"""The Python module. `tests/integration/engines.rs` runs each file, with the binary's path in SCD."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

# Laid out as `pip install --prefix` would, so that the module has to find its binary.
PREFIX = tempfile.TemporaryDirectory()
PACKAGES = Path(PREFIX.name, "lib/python3/site-packages")
shutil.copytree(Path(__file__).parents[2] / "python", PACKAGES)
Path(PREFIX.name, "bin").mkdir()
Path(PREFIX.name, "bin/scd").symlink_to(os.environ["SCD"])
sys.path.insert(0, str(PACKAGES))
os.environ["PYTHONPATH"] = str(PACKAGES)
os.environ["SCD_NOW"] = "2030-01-01T00:00:00Z"


@pytest.fixture
def make_project(tmp_path):
    """Makes a project with a feed `source` on standard input, keyed by `id`, and a Type 2 dimension `dim` on it."""
    import delta_scd

    def make(feed="format = 'extract'", **options):
        (tmp_path / "scd.toml").write_text(
            f"[defaults.feed]\npath = '-'\nkey = 'id'\n[dimensions.dim]\nfeed = 'source'\ntype = 2\n[feeds.source]\n{feed}"
        )
        return delta_scd.Project(tmp_path / "scd.toml", **options)

    return make


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture(autouse=True)
def no_child_is_left():
    yield
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
