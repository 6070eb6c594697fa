"""The CPU time that reading each log takes, against two seconds plus two for each megabyte.

python benchmarks/load_logs.py FILE_OR_FOLDER ...
"""

import sys
import time
from pathlib import Path

from rackgym.sim.cluster.inventory import read_nodes
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility.readers import read_log

READERS = {
    "cluster": lambda path: len(read_trace(path)),
    "facility": lambda path: len(read_log(path).jobs),
    "nodes": lambda path: len(read_nodes(path).nodes),
}


def loads(path):
    """For each reader that takes the file: its name, the jobs or nodes, and the CPU-seconds."""
    for name, read in READERS.items():
        began_s = time.process_time()
        try:
            count = read(path)
        except UserError:
            continue
        yield name, count, time.process_time() - began_s


def main():
    given = [Path(name) for name in sys.argv[1:]]
    files = [
        file for path in given for file in (sorted(path.iterdir()) if path.is_dir() else [path])
    ]
    shares, unread = [], []
    for path in filter(Path.is_file, files):
        megabytes, found = path.stat().st_size / 1e6, list(loads(path))
        unread += [path.name] * (not found)
        for reader, count, cpu_s in found:
            shares.append(cpu_s / (2 + 2 * megabytes))
            print(f"{path.name:<36}{reader:<9}{count:>8,}{megabytes:>7.2f} MB{cpu_s:>6.2f} s")
    if not shares:
        sys.exit(__doc__)
    print(f"No reader takes: {', '.join(unread) or 'none'}")
    print(f"{len(shares)} loads; the slowest took {100 * max(shares):.0f} % of its allowance.")
    sys.exit(max(shares) > 1)


if __name__ == "__main__":
    main()
