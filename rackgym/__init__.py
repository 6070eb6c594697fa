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
    from rackgym.evaluation.compare import evaluate

__all__ = ["UserError", "evaluate", "make_policy", "register"]

_LOADED_ON_USE = {
    "evaluate": "rackgym.evaluation.compare",
    "make_policy": "rackgym.agents.gym_policy",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'rackgym' has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_LOADED_ON_USE[name]}:{name}")


register_domains()
