"""Run it: rackgym evaluate --env datacenter-v0 --policy examples/datacenter_policy.py:Trim merit"""


class Trim:
    """Leaves inference alone, and gives the pools the highest common cap that fits both limits."""

    def decide(self, view):
        spare_kw = min(view.limit_kw, view.voltage_budget_kw) - view.power_kw - 40

        def extra_kw(point):
            return sum(
                pool.busy_gpus * (pool.gpu_power_w[point] - pool.gpu_power_w[pool.point]) / 1000
                for pool in view.pools
            )

        points = range(min(pool.best_point for pool in view.pools) + 1)
        cap = max((point for point in points if extra_kw(point) <= spare_kw), default=0)
        return [model.best_point for model in view.models] + [cap] * len(view.pools)
