"""The planning question of provision-v0: which GPUs to rent."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from rackgym.envs.planning import Search
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import parse_pairs
from rackgym.sim.provision.layout import spell_budget
from rackgym.sim.provision.workflow import MAX_GPUS
from rackgym.sim.provision.workload import ProvisionWorkload

_SERVERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
_SERVERS_OF_ONE_TYPE = (*_SERVERS, 128, 256, 512)


class _Budgets:
    """Budgets in whole servers, within the user's own if there is one."""

    def __init__(self, workload: ProvisionWorkload) -> None:
        self._server = {gpu: workload.catalog.gpus[gpu].server_size for gpu in workload.gpus}
        self._most = workload.budget or dict.fromkeys(workload.gpus, MAX_GPUS)

    def first(self) -> list[str]:
        """Each type alone and each pair of types, over a wide range of sizes."""
        mixes = [{gpu: n} for gpu in self._server for n in self._sizes(gpu, _SERVERS_OF_ONE_TYPE)]
        for pair in itertools.combinations(self._server, 2):
            sizes = itertools.product(*(self._sizes(gpu, _SERVERS) for gpu in pair))
            mixes += [dict(zip(pair, counts, strict=True)) for counts in sizes]
        mixes.append({gpu: self._sizes(gpu, _SERVERS)[-1] for gpu in self._server})
        return self._spelled(mixes)

    def around(self, budget: str) -> list[str]:
        """With up to three servers more or fewer of one type, and one more or fewer of another."""
        counts = dict.fromkeys(self._server, 0) | {
            g: int(n) for g, n in parse_pairs(budget).items()
        }
        return self._spelled(
            [
                counts | {gpu: counts[gpu] + n * self._server[gpu] for gpu, n in change.items()}
                for change in self._changes()
            ]
        )

    def _changes(self) -> Iterator[dict[str, int]]:
        for gpu, other in itertools.product(self._server, repeat=2):
            for servers, others in itertools.product(range(-3, 4), (-1, 1)):
                yield {other: others} | {gpu: servers}

    def _sizes(self, gpu: str, servers: Sequence[int]) -> list[int]:
        return sorted({min(count * self._server[gpu], self._most[gpu]) for count in servers})

    def _spelled(self, mixes: Sequence[Mapping[str, int]]) -> list[str]:
        allowed = (
            {gpu: count for gpu, count in mix.items() if count}
            for mix in mixes
            if all(0 <= count <= self._most[gpu] for gpu, count in mix.items())
        )
        return list(dict.fromkeys(spell_budget(mix) for mix in allowed if mix))


def _cheapest_budget(setup: EnvSetup) -> Search:
    workload = setup.workload
    assert isinstance(workload, ProvisionWorkload)
    if len(workload.names) > 1:
        raise UserError("a budget is for one workflow, so give one, as in --workflow podcast")
    budgets = _Budgets(workload)
    return Search(
        "cheapest GPUs",
        budgets.first(),
        _size,
        cost="cost_usd",
        neighbours=budgets.around,
        fixed={"objective": "ttff_cost"},
        episodes=1,
        note=f"They lie within {spell_budget(workload.budget)}." if workload.budget else "",
    )


FINDABLE = {"budget": _cheapest_budget}


def _size(setup: EnvSetup) -> dict[str, float]:
    workload = setup.workload
    assert isinstance(workload, ProvisionWorkload)
    budget, gpus = workload.budget or {}, workload.catalog.gpus
    price = sum(count * gpus[gpu].price_per_hour for gpu, count in budget.items())
    return {"gpus": sum(budget.values()), "usd_per_hour": round(price, 2)}
