"""Every feature, by name, against its meaning in plain Python on what the view shows."""

import math

import gymnasium as gym
import numpy as np
import pytest

from tests.features import close_to, named, squashed

LOW_PU, HIGH_PU = 0.985, 1.04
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
replicas = 180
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
    }


def test_features(tmp_path):
    (tmp_path / "toy.toml").write_text(SCENARIO)
    env = gym.make("rackgym:grid-v0", scenario=tmp_path / "toy.toml")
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
