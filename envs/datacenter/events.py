"""What happens in a step of datacenter-v0."""

from rackgym.envs.columns import Column, Columns
from rackgym.envs.datacenter.task import DatacenterTask
from rackgym.envs.events import Step
from rackgym.sim.core.arrays import Array


def event_totals(task: DatacenterTask, slots: Array) -> Columns:
    """Sums over the episode so far."""
    state, count = task.simulator.state, len(task.workload.scenario.models)
    heads, lost_gpu_s = state.heads.take(slots), state.loads["lost_gpu_s"][slots]
    wanted_gpu_s = state.loads["wanted_gpu_s"][slots, :count].sum(axis=1)
    return {
        "elapsed_s": Column("Simulated time", heads["time_s"] + task.workload.calendar.tick_s),
        "tokens": Column("Tokens served in time", heads["tokens"]),
        "wanted_gpu_s": Column("GPU time that the models wanted", wanted_gpu_s),
        "lost_gpu_s": Column("The part whose tokens were lost", lost_gpu_s[:, :count].sum(axis=1)),
        "arrived_gpus": Column("GPUs that arriving jobs asked for", heads["arrived_gpus"]),
        "delayed_gpu_s": Column(
            "Jobs' delays, times their GPUs", lost_gpu_s[:, count:].sum(axis=1)
        ),
        "breach_s": Column("Time over the limit, or under the voltage band", heads["breach_s"]),
        "excess_kwh": Column("Energy drawn over the limit", heads["excess_kwh"]),
        "violation_pu_s": Column(
            "Voltage outside the band, over nodes and time", heads["violation_pu_s"]
        ),
        "point_changes": Column("Loads that changed their point", heads["point_changes"]),
        "energy_kwh": Column("IT and cooling energy", heads["energy_kwh"]),
        "cooling_kwh": Column("The cooling's part of that", heads["cooling_kwh"]),
        "cost_usd": Column("The price of that energy", heads["cost_usd"]),
        "co2_t": Column("Its emissions", heads["co2_t"]),
    }


def after_step(task: DatacenterTask, step: Step) -> Columns:
    """The last tick's readings."""
    meters, workload = task.simulator.state.readings.take(step.slots), task.workload
    return {
        "power_kw": Column("The site's power in the last tick", meters["power_kw"]),
        "limit_kw": Column("The limit in that tick", meters["limit_kw"]),
        "site_gpus": Column("A constant: the installed GPUs", workload.num_gpus),
        "connection_kw": Column(
            "A constant: the connection's size", workload.scenario.connection_kw
        ),
    }
