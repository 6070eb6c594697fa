"""Feeds mutated samples to the parsers that we wrote. Only a result or a UserError may come back.

python benchmarks/fuzz_parsers.py [TARGET ...] [--seconds 300] [--seed 0]
"""

import argparse
import contextlib
import faulthandler
import itertools
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from rackgym.agents.contender import resolve_group
from rackgym.sim.cluster.readers import read_trace
from rackgym.sim.core.durations import parse_duration_s
from rackgym.sim.core.errors import UserError
from rackgym.sim.facility.readers import read_log
from rackgym.sim.pipeline.torch_csv import read_schedule

CAP_CPU_S = 2.0
STUCK_S = 120  # A signal cannot interrupt a library's own loop, so a thread watches too.
MAX_CHARACTERS = 100_000
TOKENS = [
    *"|\n\r\t ,;:.-+=()[]{}\"'#*?\\/_0123456789\0\x0b\x1c\x85\u2028\ufeff\u0663\xe9\udce9\xb2",
    *("-1", "1e999", "1e30", "nan", "inf", "9" * 30, "0" * 30, "None", "Unknown", "1970", "9999"),
]
SWF = """\
; MaxProcs: 64
; MaxNodes: 16
; UnixStartTime: 1704916800
; TimeZone: -28800
; TimeZoneString: US/Pacific
1 0 5 600.5 4 -1 -1 4 3600 -1 1 7 2 -1 -1 -1 -1 -1
2 10000000 1200 3600 128 3600 1048576 128 7200 524288000 1 1234 321 -1 -1 -1 -1 -1 1024 a:b:1x2
3 180 -1 60 4 -1 -1 -1 -1 -1 5 7 2 -1 -1 -1 -1 -1
"""
SACCT = """\
JobIDRaw|JobName|User|Submit|Start|End|Elapsed|Timelimit|AllocTRES|State|ConsumedEnergyRaw
1|a|b|ann|{0}|{0}|{0}|01:00:00|1-00:00:00|cpu=8,gres/gpu:h100=8,gres/gpu=8,mem=64G,node=2|FAILED|9000000
1.batch|batch||{0}|{0}|{0}|01:00:00||cpu=8,node=1|COMPLETED|
2|"make
check|bo|{0}|{0}|Unknown|05:00|UNLIMITED|gres/gpu:1g.10gb=1,gres/gpu=1,node=1|CANCELLED by 7|0
3|c|bo|{0}|{0}|{0}|00:09|10:00|cpu=1,gres/shard=2,gres/mps=50,node=1|COMPLETED|
""".format("2024-03-01T08:00:00")
SACCT_NAME_LAST = """\
JobID|Submit|ElapsedRaw|NNodes|AllocTRES|JobName
7_1|2024-03-01T08:00:00|60|2K|gres/gpu=1|gzip|sort
more
7_2|2024-03-01T09:00:00|60|1|gres/gpu=3|x
"""


def saved(text):
    path = Path("input")
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path


def sacct(text):
    with contextlib.suppress(UserError):
        read_trace(saved(text), shards_per_gpu=4)
    read_log(saved(text))


def policy_name(text):
    # With no slash, a name cannot lead out of the empty working folder.
    for env_id in ("facility-v0", "cluster-v0"):
        with contextlib.suppress(UserError):
            return resolve_group(env_id, text.replace("/", "").replace("..", "."))
    raise UserError(text)


TARGETS = {
    "durations": (parse_duration_s, ["90", "1h 30m", "1.5d", "1-12:00:00", "01:30:00", ".5s"]),
    "policy-names": (
        policy_name,
        [
            "best-fit+reschedule",
            "a=saf(backfill=greedy,defer=0.3)",
            "m=run*",
            "m.py:P(a=[1],b=true)",
        ],
    ),
    "schedule-cells": (
        lambda text: read_schedule(saved(text)),
        [
            "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1I1,1W1\n",
            "0UNSHARD,0F0,0SEND_F0,(0F1;0B0)OVERLAP_F_B,,0B1,0REDUCE_GRAD\n",
        ],
    ),
    "swf": (lambda text: read_log(saved(text)), [SWF]),
    "sacct": (sacct, [SACCT, SACCT_NAME_LAST, SACCT_NAME_LAST.replace("|", ";")]),
}


def mutated(text, draw):
    """Long repeats are what make a pattern backtrack."""
    for _ in range(draw.choice((1, 1, 2, 3, 8))):
        at = draw.randrange(len(text) + 1)
        end = at + draw.choice((0, 1, 1, 2, 5, 20, 100))
        source = draw.randrange(len(text) + 1)
        piece = draw.choice(
            ("", draw.choice(TOKENS), text[at:end], text[source:][: draw.randrange(99)])
        )
        repeats = draw.choice((1, 1, 1, 1, 2, 30, 1000, 20_000))
        text = (text[:at] + (piece * repeats)[: MAX_CHARACTERS // 2] + text[end:])[:MAX_CHARACTERS]
    return text


class OverTimeCap(BaseException):  # Not an Exception, which a parser might catch.
    pass


def over_time_cap(*_):
    raise OverTimeCap


def fuzz(name, seconds, seed):
    """Prints a row of counts, and returns the number of failures."""
    parse, samples = TARGETS[name]
    for sample in samples:  # Imports are not the parser's time.
        with contextlib.suppress(UserError):
            parse(sample)
    counts, slowest_s = dict.fromkeys(("read", "refused", "failed"), 0), 0.0
    stop_s = time.monotonic() + seconds
    for number in itertools.takewhile(lambda _: time.monotonic() < stop_s, itertools.count()):
        draw = random.Random(f"{seed}/{number}")
        text, began_s = mutated(draw.choice(samples), draw), time.process_time()
        faulthandler.dump_traceback_later(STUCK_S, exit=True)
        try:
            signal.setitimer(signal.ITIMER_PROF, CAP_CPU_S)
            parse(text)
            counts["read"] += 1
        except UserError:
            counts["refused"] += 1
        except (Exception, OverTimeCap):
            counts["failed"] += 1
            print(f"{name}, input {number}: {text[:1000]!a}", traceback.format_exc(), flush=True)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        slowest_s = max(slowest_s, time.process_time() - began_s)
    faulthandler.cancel_dump_traceback_later()
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    print(f"{name}: {outcomes} in {seconds:g} s; slowest {slowest_s:.2f} CPU-s", flush=True)
    return counts["failed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for name in set(given.targets) - TARGETS.keys():
        parser.error(f"unknown target {name}")
    signal.signal(signal.SIGPROF, over_time_cap)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        failures = [fuzz(name, given.seconds, given.seed) for name in given.targets or TARGETS]
    sys.exit(any(failures))


if __name__ == "__main__":
    main()
