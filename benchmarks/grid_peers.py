"""Speed beside OpenDSS and OpenG2G, on the datacenter variant of IEEE 13.

In an environment of its own, with rackgym, opendssdirect.py and openg2g==0.2.0.post1:

    python benchmarks/grid_peers.py path/to/openg2g/data/grid/ieee13/IEEE13Bus.dss

Both sides take turns in one process, and their answers are compared.
"""

import math
import sys
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import opendssdirect
from mlenergy.data.modeling import ITLMixtureModel, LogisticModel
from openg2g.controller.ofo import LogisticModelStore, OFOBatchSizeController, OFOConfig
from openg2g.coordinator import Coordinator
from openg2g.datacenter import config, offline
from openg2g.datacenter.workloads import inference, training
from openg2g.grid.config import TapPosition
from openg2g.grid.generator import SyntheticPV
from openg2g.grid.load import SyntheticLoad
from openg2g.grid.opendss import OpenDSSGrid
from openg2g.metrics.voltage import compute_allbus_voltage_stats

from rackgym.agents.contender import resolve
from rackgym.envs.setup import make_task
from rackgym.sim.core.kernel import kernel
from rackgym.sim.core.streams import Episode
from rackgym.sim.grid.ieee13 import ieee13
from rackgym.sim.grid.scenario import read_scenario
from rackgym.sim.physics.power_flow import Attachment, PowerFlow, solve
from rackgym.sim.physics.profiles import LADDER

ROUNDS = 3
SECOND = Fraction(1)
RATIOS = {name: 1 + 0.00625 * tap for name, tap in ieee13().taps.items()}
UNMONITORED = ("sourcebus", "650", "rg60")


@kernel
def solve_each(network, loads_kw, u, voltages):
    for row in range(len(loads_kw)):
        assert solve(network, 0, loads_kw[row], u, voltages[row])


def solvers(path):
    """Each sets three loads that jitter by 1 %, solves from its last answer and reads voltages."""
    loads_kw = 1350 * np.random.default_rng(0).normal(1, 0.01, (20_000, 3))
    feeder = ieee13()
    network = PowerFlow(feeder, [Attachment("671", 0.95)]).network
    voltages = np.zeros((len(loads_kw), len(feeder.meters)))
    dss = opendssdirect.NewContext()
    dss.Text.Command(f'redirect "{path}"')
    dss.Text.Commands(["set controlmode=off", "vsource.source.pu=1"])
    for name, ratio in RATIOS.items():
        dss.Text.Command(f"edit transformer.{name} wdg=2 tap={ratio}")
    for phase in (1, 2, 3):
        dss.Text.Command(f"new load.dc{phase} bus1=671.{phase} phases=1 kv=2.401777 kw=1350 pf=.95")
    rows, loads = loads_kw.tolist(), dss.Loads

    def ours():
        solve_each(network, loads_kw, network.nominal_u[0].copy(), voltages)
        return len(loads_kw), voltages[-1].min()

    def theirs():
        for row in rows:
            for name, kw in zip(("dc1", "dc2", "dc3"), row, strict=True):
                loads.Name(name)
                loads.kW(kw)
            dss.Solution.SolveNoControl()
            magnitudes = dss.Circuit.AllBusMagPu()
        return len(rows), min(magnitudes)

    return ours, theirs


def control_loops(path):
    """Each runs the fixed hour under OFO at one tick a second, and gives its violation."""
    task = make_task("grid-v0", {"scenario": "fixed-hour"})
    policy, coordinator = resolve("grid-v0", "ofo").build(task), openg2g_fixed_hour(path)

    def ours():
        for number in range(20):
            task.reset(0, Episode("train", 0, number))
            policy.play(task.all_slots)
        return 20 * 3600, task.results(0)["violation_pu_s"]

    def theirs():
        states = coordinator.run().grid_states
        stats = compute_allbus_voltage_stats(states, exclude_buses=UNMONITORED)
        return len(states), stats.integral_violation_pu_s

    return ours, theirs


def openg2g_fixed_hour(path):
    """The measured traces are not public, so it replays normal noise with their mean and spread."""
    generator = np.random.default_rng(0)
    specs, templates, latencies, replicas, fits = [], {}, {}, {}, ({}, {}, {})
    for model in read_scenario("fixed-hour").models:
        name, profile = model.name, model.measurements
        specs.append(
            config.InferenceModelSpec(
                model_label=name,
                model_id=name,
                gpu_model="H100",
                task="chat",
                gpus_per_replica=profile.gpus_per_replica,
                tensor_parallel=profile.gpus_per_replica,
                itl_deadline_s=profile.deadline_ms / 1000,
                batch_sizes=LADDER,
                feasible_batch_sizes=LADDER,
            )
        )
        points = [profile.at(batch) for batch in LADDER]
        for point in points:
            watts = generator.normal(point.gpu_power_w, point.gpu_power_sd_w, 600)
            templates[name, point.batch] = watts
        latencies[name] = {point.batch: log_normal_latency(point) for point in points}
        for store, fit in zip(fits, profile.fits, strict=True):
            store[name] = LogisticModel(*fit)
        schedule = config.ReplicaSchedule(initial=model.replicas)
        replicas[name] = schedule.ramp_to(model.replicas // 2, t_start=2500, t_end=3000)

    batches = dict.fromkeys(replicas, 128)
    data = inference.InferenceData(
        tuple(specs),
        power_templates=inference.InferenceTemplateStore(
            templates, {name: list(LADDER) for name in replicas}
        ),
        itl_fits=inference.ITLFitStore(latencies),
    )
    job = config.TrainingRun(n_gpus=2400, trace=training.TrainingTrace.generate())
    datacenter = offline.OfflineDatacenter(
        config.DatacenterConfig(base_kw_per_phase=500),
        offline.OfflineWorkload(data, replicas, batches, job.at(t_start=1000, t_end=2000)),
        name="datacenter",
        dt_s=SECOND,
        total_gpu_capacity=7200,
    )
    grid = OpenDSSGrid(
        dss_case_dir=path.parent,
        dss_master_file=path.name,
        source_pu=1.0,
        initial_tap_position=TapPosition(**dict(zip("abc", RATIOS.values(), strict=True))),
        exclude_buses=UNMONITORED,
    )
    grid.attach_dc(datacenter, bus="671")
    grid.attach_generator(SyntheticPV(10), bus="675")
    grid.attach_load(SyntheticLoad(10), bus="680")
    gains = OFOConfig(
        primal_step_size=0.1,
        w_throughput=1e-3,
        w_switch=1.0,
        voltage_dual_step_size=1.0,
        sensitivity_update_interval=3600,
    )
    ofo = OFOBatchSizeController(
        tuple(specs), datacenter, grid, LogisticModelStore(*fits), gains, SECOND, batches
    )
    return Coordinator(
        datacenters=[datacenter], grid=grid, controllers=[ofo], total_duration_s=3600
    )


def log_normal_latency(point):
    sigma = math.sqrt(math.log(1 + (point.latency_sd_s / point.latency_s) ** 2))
    scale = point.latency_s * math.exp(-(sigma**2) / 2)
    return ITLMixtureModel(0.0, 0.5, sigma, scale, 0.5, sigma, scale)


def compare(work, peer, answer, ours, theirs):
    ours()  # Compiles the kernels.
    rates, answers = np.zeros((ROUNDS, 2)), [0.0, 0.0]
    for turn, side in np.ndindex(rates.shape):
        started_s = time.process_time()
        count, answers[side] = (ours, theirs)[side]()
        rates[turn, side] = count / (time.process_time() - started_s)
    ratios, (our_rate, their_rate) = rates[:, 0] / rates[:, 1], np.median(rates, axis=0)
    print(f"{work} per CPU-second: rackgym {our_rate:,.0f}, {peer} {their_rate:,.0f}")
    print(f"  {np.median(ratios):.3g} x (rounds from {ratios.min():.3g} to {ratios.max():.3g})")
    print(f"  {answer}: {answers[0]:.5f} and {answers[1]:.5f}")


if __name__ == "__main__":
    feeder_file = Path(sys.argv[1]).resolve()
    compare("Solves", "OpenDSS", "lowest voltage, pu", *solvers(feeder_file))
    compare("Ticks with OFO", "OpenG2G", "violation, pu·s", *control_loops(feeder_file))
