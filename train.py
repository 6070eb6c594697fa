"""Train a policy. The same as `rackgym train`."""

import sys

from rackgym.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
