"""`make bench`, or `make bench ONLY="latency burst"`. docs/performance.md gives the method."""

import os
import platform
import sys

from benchmarks import delivery, sessions

PARTS = {
    "idle": delivery.idle,
    "latency": delivery.latency,
    "burst": delivery.burst,
    "first-request": sessions.first_request,
}

print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}")
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
