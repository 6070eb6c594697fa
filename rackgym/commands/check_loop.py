"""`rackgym check-loop`."""

import json
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from rackgym.commands.flags import parse
from rackgym.sim.core.errors import UserError, missing_extra
from rackgym.sim.core.options import Options

_REQUEST = {
    "topology": "ieee13",
    "numBuses": 13,
    "targetBus": 9,
    "modelLabel": "Llama-3.1-8B",
    "numGpus": 1,
    "maxNumSeqs": 128,
    "numReplicas": 1,
    "substationVoltage": 1.05,
    "sampleInterval": 1,
}
_SILENCE_TIMEOUT_S = 300  # A server's first run compiles its kernels.
_LINE = "{:>6}  {:>14}  {:>14}  {:>12}  {:>12}  {}"


class CheckLoopOptions(Options):
    """Run no control and a controller over a server's websocket, and see if the loop is closed."""

    host: str = "ws://localhost:8080"
    """The server."""
    mode: Literal["ofo", "ppo"] = "ofo"
    """The controller."""
    duration_s: int = Field(60, ge=1, le=86_400)
    """Simulated seconds."""


class Row(BaseModel):
    """The fields that the check needs."""

    time: float
    power_kw: float = Field(alias="gpu_power_kW", allow_inf_nan=False)
    batch_size_by_model: dict[str, int]

    @property
    def batches(self) -> str:
        """The batch sizes, in the order of the models' names."""
        return ",".join(str(size) for _, size in sorted(self.batch_size_by_model.items()))

    @property
    def power(self) -> str:
        """In kW, to the precision that counts."""
        return f"{self.power_kw:.2f}"


def run(flags: Sequence[str]) -> int:
    options = CheckLoopOptions.parse(parse("check-loop", flags, {"check-loop": CheckLoopOptions}))
    mode, baseline = options.mode, list(_rows(options, "baseline"))
    heading = ("time_s", "baseline batch", f"{mode} batch", "baseline kW", f"{mode} kW", "differs")
    print(_LINE.format(*heading))
    ticks = batch_ticks = power_ticks = early_ticks = 0
    for idle, active in zip(baseline, _rows(options, mode), strict=False):
        batch, power = idle.batches != active.batches, idle.power != active.power
        ticks, batch_ticks = ticks + 1, batch_ticks + batch
        # Power that differs before any batch size does cannot be the controller's doing.
        power_ticks += power and batch_ticks > 0
        early_ticks += power and batch_ticks == 0
        cells = (f"{idle.time:g}", idle.batches, active.batches, idle.power, active.power)
        print(_LINE.format(*cells, " ".join(["batch"] * batch + ["power"] * power)).rstrip())
    if not ticks:
        raise UserError(f"{options.host} sent no rows")
    print()
    if early_ticks:
        print("Power differs where batch sizes do not yet, so the runs do not share their noise.")
    count = f"{batch_ticks} of {ticks} ticks"
    if not batch_ticks:
        print(f"FAIL: batch sizes never differ in {ticks} ticks, so {mode} changes nothing.")
    elif not power_ticks:
        print(f"FAIL: batch sizes differ in {count}, but power does not follow.")
    else:
        print(f"PASS: both differ, batch sizes in {count} and power in {power_ticks}.")
    return 0 if power_ticks else 1


def _rows(options: CheckLoopOptions, mode: str) -> Iterator[Row]:
    try:
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect
    except ImportError:
        raise missing_extra("web", "rackgym check-loop") from None
    address = options.host.rstrip("/") + "/ws/sim-stream"
    try:
        with connect(address, proxy=None) as server:
            server.send(
                json.dumps(_REQUEST | {"durationS": options.duration_s, "controlMode": mode})
            )
            while row := _row(server.recv(_SILENCE_TIMEOUT_S)):
                yield row
    except ConnectionRefusedError:
        raise UserError(f"nothing answers at {options.host}; start rackgym serve") from None
    except (OSError, ValueError, WebSocketException) as error:
        raise UserError(f"the {mode} run at {address} failed: {error}") from None


def _row(text: str | bytes) -> Row | None:
    """None at the end of the run."""
    match message := json.loads(text):
        case {"done": done} if done:
            return None
        case {"error": problem} if problem:
            raise UserError(f"the server says {problem!r}")
    try:
        return Row.model_validate(message)
    except ValidationError:
        raise UserError("a row lacks time, gpu_power_kW or batch_size_by_model") from None
