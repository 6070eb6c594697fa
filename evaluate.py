"""Compare policies. The same as `rackgym evaluate`."""

import sys

from rackgym.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
