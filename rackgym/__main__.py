"""`python -m rackgym` is the `rackgym` command."""

import sys

from rackgym.cli import main

if __name__ == "__main__":
    sys.exit(main())
