"""python evaluate.py --env provision-v0 --policy examples/provision_policy.py:OneMore marginal"""


class OneMore:
    """Adds the one narrow replica that lowers the score most, until none does."""

    def decide(self, view):
        scalable = [stage.name for stage in view.workflow.stages if stage.max_replicas > 1]
        allocation = view.allocation
        while True:
            options = [
                [*allocation, (stage, gpu, view.widths[stage][gpu][0], 1)]
                for stage in scalable
                for gpu, free in view.free(allocation).items()
                if free >= view.widths[stage][gpu][0]
            ]
            best = min([allocation, *options], key=lambda each: view.evaluate(each)["score"])
            if best is allocation:
                return allocation
            allocation = best
