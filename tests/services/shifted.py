"""`python shifted.py FILE ARGUMENT...` is `hushgrid` with FILE's seconds added to its clock."""

import sys
import time
from pathlib import Path

if __name__ == "__main__":
    shift, real_ns = Path(sys.argv.pop(1)), time.time_ns
    time.time_ns = lambda: real_ns() + int(shift.read_text()) * 10**9
    time.time = lambda: time.time_ns() / 1e9
    sys.path.pop(0)

    from hushgrid.main import main

    main()
