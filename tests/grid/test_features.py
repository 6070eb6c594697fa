"""Every feature, by name, against its meaning in plain Python on what the view shows."""

import math

import gymnasium as gym
import numpy as np
import pytest

from tests.features import close_to, named, squashed

LOW_PU, HIGH_PU = 0.985, 1.04
WEIGHTS = {"token_weight": 2, "violation_weight": 300, "slo_weight": 0.5}
# Each model's servers divide evenly over the phases, before the ramp and after it.
SCENARIO = f"""
duration_s = 40
datacenter_bus = "671"
base_kw_per_phase = 500
band_pu = [{LOW_PU}, {HIGH_PU}]
training = {{ gpus = 2400, start_s = 5, duration_s = 30 }}

[[models]]
name = "Llama-3.1-8B"
replicas = 1440
ramp = {{ start_s = 10, duration_s = 1, to_share = 0.5 }}

[[models]]
name = "Llama-3.1-70B"
replicas = 36
"""


def voltages_with(view, batches):
    """The forecast if some models, by index, took other batch sizes."""
    extra_w = 0
    for index, batch in batches.items():
        model = view.models[index]
        extra_w += model.replicas * (
            model.fitted_power_w[batch] - model.fitted_power_w[model.batch]
        )
    return view.voltages_pu + view.sensitivities_pu_per_kw.sum(axis=1) * extra_w / 3000


def violation(voltages):
    return np.abs(voltages - voltages.clip(LOW_PU, HIGH_PU)).sum()


def recent_margins(views):
    """The last 20 low margins, had the models always drawn what they do now."""
    kw = [sum(m.replicas * m.fitted_power_w[m.batch] for m in v.models) / 3000 for v in views]
    slope = views[-1].sensitivities_pu_per_kw[views[-1].voltages_pu.argmin()].sum()
    lowest = np.array([view.voltages_pu.min() for view in views])
    return (lowest + slope * (kw[-1] - np.array(kw)) - LOW_PU)[-20:]


def joint_margin(view, batch):
    return squashed(voltages_with(view, {0: batch, 1: batch}).min() - LOW_PU, 0.01)


def capacity(view):
    return sum(model.replicas * model.tokens_per_s[512] for model in view.models)


def plain_context(views):
    view, margins = views[-1], recent_margins(views)
    tokens = sum(model.replicas * model.tokens_per_s[model.batch] for model in view.models)
    return {
        "present_low_margin": squashed(view.voltages_pu.min() - LOW_PU, 0.01),
        "present_high_margin": squashed(HIGH_PU - view.voltages_pu.max(), 0.01),
        "mean_low_margin": squashed(margins.mean(), 0.01),
        "trend": squashed(margins[-5:].mean() - margins.mean(), 0.003),
        "volatility": squashed(margins.std(), 0.003),
        "smallest_low_margin": joint_margin(view, 8),
        "largest_low_margin": joint_margin(view, 512),
        "fleet_token_share": tokens / capacity(view),
        "fleet_size": capacity(view) / capacity(views[0]),
    }


def late_share(views, index, batch):
    models = [view.models[index] for view in views if view.models[index].batch == batch]
    return sum(model.latency_s > model.deadline_s for model in models) / (len(models) + 20)


def compressed(gain):
    return np.sign(gain) * ((1 + abs(gain) / 0.002) ** 0.25 - 1)


def added_violation(views, then, seconds):
    """By the midpoint rule, over the swing."""
    now, margins = views[-1].voltages_pu, recent_margins(views)
    swing = (2 * margins.std() + 1e-4) * np.linspace(-1, 1, 4001)[1::2, None]
    swing += margins[-seconds:].mean() - margins[-1]
    return (violation(then + swing) - violation(now + swing)) / len(swing)


def gain_and_watts(views, index, batch):
    model = views[-1].models[index]
    tokens, watts = (
        model.replicas * (curve[batch] - curve[model.batch])
        for curve in (model.tokens_per_s, model.fitted_power_w)
    )
    late = late_share(views, index, batch) - late_share(views, index, model.batch)
    return 2 * tokens / capacity(views[0]) - 0.5 * late, watts


def gains_per_watt(views, factor):
    batches = [factor * model.batch for model in views[-1].models]
    found = [gain_and_watts(views, *each) for each in enumerate(batches) if 8 <= each[1] <= 512]
    return [max(gain / watts, 0) for gain, watts in found] or [0]


def plain_gains(views, index, batch):
    view, (gain, watts) = views[-1], gain_and_watts(views, index, batch)
    price = min(gains_per_watt(views, 0.5)) if watts > 0 else max(gains_per_watt(views, 2))
    gpus = np.array([1, 4]) * [each.replicas for each in view.models]
    share, then = gpus[index] / gpus.sum(), voltages_with(view, {index: batch})
    alike = view.voltages_pu + (then - view.voltages_pu) / share
    return {
        "late_share": late_share(views, index, batch),
        "trade_gain": compressed(gain - price * watts),
        "service_gain": compressed(gain),
        "own_gain": compressed(gain - 300 * added_violation(views, then, 20)),
        "shared_gain": compressed(gain - 300 * share * added_violation(views, alike, 5)),
    }


def plain_candidate(views, index, batch):
    view, model = views[-1], views[-1].models[index]
    then, tokens, fit = (
        voltages_with(view, {index: batch}),
        model.tokens_per_s,
        model.fitted_latency_s,
    )
    change, observed = then.min() - view.voltages_pu.min(), model.latency_s / model.deadline_s
    gain = model.replicas * (tokens[batch] - tokens[model.batch]) / capacity(views[0])
    return {
        "rung": math.log2(batch / 8) / 6,
        "is_current": batch == model.batch,
        "rungs_moved": abs(math.log2(batch / model.batch)),
        "token_share": tokens[batch] / tokens[512],
        "token_gain": squashed(gain, 0.1),
        "fitted_latency": min(fit[batch] / model.deadline_s, 3),
        "observed_latency": min(observed, 3),
        "expected_latency": min(observed * fit[batch] / fit[model.batch], 3),
        "voltage_change": squashed(change, 0.003),
        "low_margin": squashed(then.min() - LOW_PU, 0.01),
        "worst_low_margin": squashed(recent_margins(views).min() + change, 0.003),
        "high_margin": squashed(HIGH_PU - then.max(), 0.01),
        "violation_change": squashed(violation(then) - violation(view.voltages_pu), 0.003),
        "joint_low_margin": joint_margin(view, batch),
    } | plain_gains(views, index, batch)


def test_features(tmp_path):
    (tmp_path / "toy.toml").write_text(SCENARIO)
    env = gym.make("rackgym:grid-v0", scenario=tmp_path / "toy.toml", **WEIGHTS)
    (observation, _), views, seen = env.reset(seed=0), [], set()
    for action in np.random.default_rng(0).integers(7, size=(30, 2)):
        views.append(view := env.unwrapped.task.view(0))
        assert named(env, observation) == close_to(plain_context(views))
        for index, rung in np.ndindex(2, 7):
            found, batch = named(env, observation, index, rung), view.ladder[rung]
            seen |= {name for name, value in found.items() if value}
            efficiency, model = found.pop("efficiency"), view.models[index]
            assert found == close_to(plain_candidate(views, index, batch))
            if 0 < rung < 6:  # The view has the fits only at the rungs, so a chord is the slope.
                tokens, watts = (
                    curve[2 * batch] - curve[batch // 2]
                    for curve in (model.tokens_per_s, model.fitted_power_w)
                )
                assert efficiency == pytest.approx(math.log10(tokens / watts), abs=0.15)
        observation, *_ = env.step(action)
    assert seen == set(env.unwrapped.task.candidate_features)
    assert capacity(views[-1]) < capacity(views[0])
