"""Each env's section. A function takes the data folder, and gives its tables by their names."""

from pathlib import Path

import pipeline_workloads

from rackgym.evaluation.results import Evaluation

from . import queue_windows, saved
from .playing import REPOSITORY, find, play, play_each
from .tables import by_policy, by_workload, gain_column, gain_of, headline, timed_on

_EXAMPLES = REPOSITORY / "examples"
_OPENB = "openb_pod_list_default.csv"
_FILL_RULE = "linear(stranded_gpu=-1,device_rule=fgd)"
_FILL_TRACES = (
    *("cpu100", "cpu250", "gpushare60", "gpushare100"),
    *("gpuspec20", "gpuspec33", "multigpu30", "multigpu50"),
)


def cluster(data: Path) -> dict[str, str]:
    env, baselines = "cluster-v0", ("reserve", "best-fit", "fgd")
    names = (_OPENB, "philly_6214e9.csv", "philly_ee9e8c.csv")
    logs = [{"trace": find(data, name), "timing": "mix"} for name in names]
    moving = ("best-fit+reschedule", "drr+reschedule")
    default = play(
        env, (*baselines, "es", "drr", "ppo", "general", *moving), saved.CLUSTER_EPISODES
    )
    others = play_each(env, (*baselines, "general", "es"), 100, logs)
    return {
        "headline": headline(default, "es", also_over=moving[0]),
        "default": by_policy(default, saved.CLUSTER_METRICS),
        "others": by_workload(others, [gain_column("general"), gain_column("es")]),
    }


def cluster_fill(data: Path) -> dict[str, str]:
    env, learned = "cluster-fill-v0", ("general", "es", "drr")
    policies = ("fgd", "rp", "best-fit", *learned, f"rule={_FILL_RULE}")
    nodes, trace = find(data, "openb_node_list_gpu_node.csv"), find(data, _OPENB)
    traces = {name: find(data, f"openb_pod_list_{name}.csv") for name in _FILL_TRACES}
    alibaba = play(env, policies, 20, trace=trace, nodes=nodes)
    results = {"`default`": alibaba}
    for name, other in traces.items():
        results[f"`{name}`"] = play(env, policies, 6, trace=other, nodes=nodes)
    rule, learned_gain = (alibaba.compare(n, "fgd").difference.mean for n in ("rule", "general"))
    return {
        "headline": headline(alibaba, "general", "Alibaba's cluster"),
        "rule": f"On the default trace, `rule` has **{100 * rule / learned_gain:.0f} %** "
        "of `general`'s gain over `fgd`.",
        "default": by_policy(play(env, (), 100), ["fragmented_pct"]),
        "others": by_workload(results, [gain_column(name) for name in (*learned, "rule")]),
    }


def cluster_queue(data: Path) -> dict[str, str]:
    metrics = ("p99_wait_s", "large_job_mean_wait_s", "long_job_mean_wait_s", "mean_bsld")
    published = ("gittins", "tiresias", "tiresias-tuned", "las", "qssf", "easy", "fifo", "oracle")
    policies = ("general", *published, "merit", "gittins-move")
    later, other = queue_windows.windows(data)
    logs = queue_windows.play(policies, [*later, *other], num_node=8, load=0.9)
    pair = ("general", "gittins")
    changed = {
        "Later parts of the training logs": queue_windows.play(pair, later, num_node=8, load=0.9),
        "The other logs": queue_windows.play(pair, other, num_node=8, load=0.9),
        "`--load 1.5`": queue_windows.play(pair, [*later, *other], num_node=8, load=1.5),
        "Recorded times": queue_windows.play(pair, [*later, *other], num_node=8),
        "`--num-node 32`": queue_windows.play(pair, [*later, *other], num_node=32, load=0.9),
    }
    against = ("gittins", "merit", "tiresias-tuned", "tiresias", "las", "qssf")
    num_logs = len({log for log, _ in (*later, *other)})
    return {
        "headline": headline(logs, "general", f"{num_logs} public logs"),
        "logs": by_policy(logs, metrics, published),
        "pairs": queue_windows.gains("Over", {f"`{n}`": (logs, n) for n in against}, metrics),
        "others": queue_windows.gains(
            "Windows", {name: (result, "gittins") for name, result in changed.items()}, metrics
        ),
        "default": by_policy(play("cluster-queue-v0", policies, 100), metrics, ["gittins"]),
    }


def provision(data: Path) -> dict[str, str]:
    env, policy = "provision-v0", "general+search"
    budgets = ("H100=256", "A100=128,H200=128", "A100=32,H100=32,GB200=16")
    default = play(env, (), 100, untrained=("general", "es", "ppo"))
    policies = ("anneal", "marginal", "general", policy, "marginal+search")
    others = play_each(env, policies, 100, [{"budget": each} for each in budgets])

    def time_share(result: Evaluation) -> str:
        return f"{result.row(policy).decision_ms / result.row('anneal').decision_ms:.2f}"

    columns = (
        gain_column("general"),
        gain_column(policy),
        gain_column(policy, over="marginal+search"),
        ("Its CPU time ÷ `anneal`'s", time_share),
    )
    return {
        "headline": headline(default, policy, also_over="marginal+search"),
        "default": by_policy(default, (), ("greedy", "hexgen", "naive")),
        "others": f"{timed_on()}\n{by_workload({'Default': default} | others, columns)}",
    }


def grid(data: Path) -> dict[str, str]:
    env = "grid-v0"
    workloads = (
        {"feeder": find(data, "IEEE34Bus.dss"), "scenario": _EXAMPLES / "grid_ieee34.toml"},
        {"feeder": find(data, "IEEE123Bus.dss"), "scenario": _EXAMPLES / "grid_ieee123.toml"},
        {"scenario": "fixed-hour"},
        {"load_scale": 0.8},
        {"datacenter_bus": "675", "load_scale": 0.9, "source_pu": 0.995},
        {"feeder": "ieee13-standard", "load_scale": 0.45},
        {"slo_weight": 1, "switching_weight": 0.5},
    )
    default = play(env, (), 100)
    others = play_each(env, ("predictive", "ofo-tuned", "general", "ppo"), 30, workloads)
    metrics = ("tokens_per_s", "violation_pu_s", "slo_miss_pct", "batch_changes")
    columns = (gain_column("general"), gain_column("general", "ofo-tuned"), gain_column("ppo"))
    return {
        "headline": headline(default, "general", also_over="ofo-tuned"),
        "default": by_policy(default, metrics, ["none"]),
        "others": by_workload({"Default": default} | others, columns),
    }


def facility(data: Path) -> dict[str, str]:
    env, learned, kth = "facility-v0", ("general", "es", "ppo"), find(data, "KTH-SP2.swf")
    workloads = (
        {"num_nodes": 48, "load": 0.6},
        {"num_nodes": 20_000, "load": 0.97},
        {"system": "lassen", "power_cap_mw": 1.05},
        {"price": 0.3, "age_limit": "6h"},
        {"slowdown_weight": 0.2},
        {"trace": kth, "power_cap_mw": 0.22},
    )
    default = play(env, (), 100, untrained=learned)
    log = play(env, (), None, untrained=learned, trace=kth)
    others = play_each(env, ("tuned", "easy-sjbf", "general", "es"), 300, workloads)
    metrics = ("mean_bsld", "mean_wait_s", "max_wait_s", "cost_usd")
    return {
        "headline": headline(default, "general"),
        "default": by_policy(default, metrics, ("easy", "f1", "fcfs")),
        "log": by_policy(log, metrics, ("easy", "f1", "replay")),
        "others": by_workload(others, [gain_column("general"), gain_column("es")]),
    }


def pipeline(data: Path) -> dict[str, str]:
    default = play("pipeline-v0", (), 100)
    named = ("BigMac(reorder=false)", "SandwichVPP", "DistTrainEncoder1F1B")
    return {
        "headline": headline(default, "general+search", also_over="greedy+search"),
        "default": by_policy(default, ["peak_memory"], named),
        "others": pipeline_workloads.table(),
    }


def datacenter(data: Path) -> dict[str, str]:
    env = "datacenter-v0"
    workloads = (
        {"site_scale": 0.85},
        {"site_scale": 1.3},
        {"parking": False},
        {"tick_s": 300},
        {"scenario": _EXAMPLES / "datacenter_site.toml", "feeder": "none"},
        *({"trace": find(data, name)} for name in (_OPENB, "philly_6214e9.csv", "venus_vcWoR.csv")),
    )
    default = play(env, (), 200, untrained=["general"])
    others = play_each(env, ("hedged", "merit", "general"), 40, workloads)
    metrics = ("service_pct", "breach_time_pct", "worst_model_pct", "mean_delay_s")
    columns = (gain_column("general", "hedged"), gain_column("general", "merit"))
    hosting, more_pct = saved.hosting_capacity()
    return {
        "headline": headline(default, "general"),
        "summary": f"The rule `merit` hosts **{more_pct:.0f} % more GPUs** than no control.\n"
        f"Learning's gain in return over the best rule is **{gain_of(default, 'general')}**.",
        "hosting": hosting,
        "default": by_policy(default, metrics, ("priority", "random", "none", "bound")),
        "others": by_workload({"Default": default} | others, columns),
    }


SECTIONS = {
    "cluster-v0": cluster,
    "cluster-fill-v0": cluster_fill,
    "cluster-queue-v0": cluster_queue,
    "provision-v0": provision,
    "grid-v0": grid,
    "facility-v0": facility,
    "pipeline-v0": pipeline,
    "datacenter-v0": datacenter,
}
