"""`python -m delta_scd` is `scd`, for where that is not on the PATH."""

import os
import sys

from ._binary import find_scd_bin

if __name__ == "__main__":
    os.execv(find_scd_bin(), ["scd", *sys.argv[1:]])
