"""What an env shows of an episode: pictures, tables and files. Each part is optional."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rackgym.sim.core.errors import UserError
from rackgym.sim.core.metrics import Metric
from rackgym.sim.core.options import Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from rackgym.envs.task import Task


class Outputs(Options):
    """What `rackgym simulate` writes. A report adds flags through its `output_options_type`."""

    picture_format: Literal["png", "svg", "jpg", "pdf", "eps"] = "png"
    """The pictures' file type."""


class Report:
    """One slot's episode, which all but `draw` need finished and recorded.

    Each method calls the function of its name in the task's `report_module`, or else the task's
    own method: `draw(task, slot)`, `export(task, slot, outputs, folder, rerun)`, and the others
    with `(task, slot, outputs)`.
    """

    def __init__(self, task: "Task", slot: int = 0, outputs: Outputs | None = None) -> None:
        self.task, self.slot = task, slot
        self.outputs = outputs or output_options_type(type(task))()

    def draw(self) -> "Figure":
        """The present state, for rendering."""
        figure: Figure | None = self._call("draw")
        if figure is None:
            raise UserError("this env cannot be rendered: it has no draw function")
        return figure

    def tables(self) -> dict[str, "DataFrame"]:
        """Time series and per-item tables, by file name."""
        return self._call("tables", self.outputs) or {}

    def figures(self) -> dict[str, "Figure"]:
        """Pictures, by file name."""
        return self._call("figures", self.outputs) or {}

    def details(self) -> dict[Metric, float]:
        """Further numbers for the summary."""
        return self._call("details", self.outputs) or {}

    def export(self, folder: Path, rerun: Callable[..., "Task"]) -> list[str]:
        """Write any further files, and return lines to print.

        `rerun(**options)` plays the same policy and episode under other options, in slot 0.
        """
        return self._call("export", self.outputs, folder, rerun) or []

    def _call(self, name: str, *arguments: Any) -> Any:
        function = _part(type(self.task), name)
        return function and function(self.task, self.slot, *arguments)


def output_options_type(task_type: type["Task"]) -> type[Outputs]:
    """The env's flags of `rackgym simulate`."""
    return _part(task_type, "output_options_type") or Outputs


def can_render(task_type: type["Task"]) -> bool:
    """A `report_module` is taken to have `draw`, since loading it would load Matplotlib."""
    return bool(task_type.report_module) or hasattr(task_type, "draw")


def _part(task_type: type["Task"], name: str) -> Any:
    module = task_type.report_module
    return getattr(importlib.import_module(module) if module else task_type, name, None)
