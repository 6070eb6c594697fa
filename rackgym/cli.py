"""The `rackgym` command."""

import atexit
import gc
import importlib
import logging
import sys
from collections.abc import Sequence

from rackgym.sim.core.errors import UserError, unknown

COMMANDS = {
    "train": "Train a policy and write a run folder",
    "evaluate": "Compare policies on the same episodes and write a report",
    "plan": "Find the fewest nodes, lowest cap or cheapest GPUs that meet your targets",
    "explain": "Find what a policy relies on, and a short linear rule that keeps most of its gain",
    "simulate": "Run one episode and write its tables and pictures",
    "sweep": "Train a grid of seeds and options, and compare across seeds",
    "list": "List the envs and their policies",
    "data": "Inspect a log, series or feeder, or download the public Alibaba files",
    "bench": "Measure each env's speed against CartPole's",
    "serve": "Watch and compare policies in a browser",
    "check-loop": "Check that a grid controller's choices reach the power, over a websocket",
}


class _ToStderr(logging.Handler):
    """Looks `sys.stderr` up each time, since a progress bar swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a user's mistake."""
    command, *flags = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print("usage: rackgym COMMAND [--help] [options]\n")
        print("\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items()))
        return 0
    atexit.register(gc.freeze)  # Else Python would search every library's objects as it exits.
    log = logging.getLogger("rackgym")
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.INFO)
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        module = importlib.import_module(f"rackgym.commands.{command.replace('-', '_')}")
        return module.run(flags) or 0
    except (UserError, OSError) as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except MemoryError as error:
        print(f"error: out of memory; use fewer jobs, nodes or envs. {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
