"""Gymnasium environments for the control problems of an AI datacenter."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout, sim/, envs/ and agents/ sit beside this package; the links to them may be absent.
_HERE = Path(__file__).parent
if not (_HERE / "sim").is_dir():
    __path__.append(str(_HERE.parent))

from rackgym.envs.registry import register, register_domains  # noqa: E402
from rackgym.sim.core.errors import UserError  # noqa: E402

if TYPE_CHECKING:
    from rackgym.agents.gym_policy import make_policy
    from rackgym.agents.policy import Baseline, Policy
    from rackgym.conformance import check_env
    from rackgym.envs.task import Task
    from rackgym.evaluation.compare import evaluate
    from rackgym.evaluation.grid.results import GridEvaluation
    from rackgym.evaluation.results import Evaluation
    from rackgym.evaluation.statistics import Comparison, Estimate
    from rackgym.runs import load_run, train
    from rackgym.sim.core.metrics import Metric
    from rackgym.sim.core.options import Options
    from rackgym.sim.core.simulator import Simulator
    from rackgym.sim.core.streams import Episode
    from rackgym.sim.core.workload import Workload
    from rackgym.suite.play import evaluate_suite

__version__ = "0.4.0"
__all__ = [
    "Baseline",
    "Comparison",
    "Episode",
    "Estimate",
    "Evaluation",
    "GridEvaluation",
    "Metric",
    "Options",
    "Policy",
    "Simulator",
    "Task",
    "UserError",
    "Workload",
    "check_env",
    "evaluate",
    "evaluate_suite",
    "load_run",
    "make_policy",
    "register",
    "train",
]

_LOADED_ON_USE = {
    "Baseline": "agents.policy",
    "Comparison": "evaluation.statistics",
    "Episode": "sim.core.streams",
    "Estimate": "evaluation.statistics",
    "Evaluation": "evaluation.results",
    "GridEvaluation": "evaluation.grid.results",
    "Metric": "sim.core.metrics",
    "Options": "sim.core.options",
    "Policy": "agents.policy",
    "Simulator": "sim.core.simulator",
    "Task": "envs.task",
    "Workload": "sim.core.workload",
    "check_env": "conformance",
    "evaluate": "evaluation.compare",
    "evaluate_suite": "suite.play",
    "load_run": "runs",
    "make_policy": "agents.gym_policy",
    "train": "runs",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'rackgym' has no attribute {name!r}")
    return pkgutil.resolve_name(f"rackgym.{_LOADED_ON_USE[name]}:{name}")


register_domains()
