"""The datacenter's power on each phase and its models' latency, in one tick."""

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.grid.events import training_w_per_gpu, wanted_replicas
from rackgym.sim.grid.state import Shared, Site
from rackgym.sim.physics.serving import (
    can_cross_deadline,
    draw_power_w,
    latency_draw,
    phase_share,
    power_draw,
    serve,
    servers_for,
)


@subkernel
def serve_models(shared: Shared, site: Site, lateness: Array, is_seen: bool) -> None:
    """Scale each model to its replicas, and serve a second of tokens.

    Unless the tick `is_seen`, a latency is drawn only if that could make it late or punctual.
    """
    head, has_noise, count = site.head, shared.settings[0]["noise"], len(site.services)
    head["tokens_per_s"] = 0.0
    for index, service in enumerate(site.services):
        model, point = shared.models[index], shared.points[index, service["point"]]
        replicas, draw = wanted_replicas(service, head["time_s"]), 0.0
        if has_noise and (is_seen or can_cross_deadline(model, point, replicas)):
            draw = latency_draw(head["noise_key"], head["time_s"], count, index)
        servers, servers_before = servers_for(model, replicas), service["servers"]
        head["tokens_per_s"] += serve(model, point, service, servers, draw)
        if servers != servers_before:
            for phase in range(3):
                service["phase_replicas"][phase] = phase_share(service, phase) * service["replicas"]
        is_served, is_late = service["replicas"] > 0, service["latency_s"] > model["deadline_s"]
        head["served_model_s"] += is_served
        head["late_model_s"] += is_late
        lateness[index, service["point"]]["served_s"] += is_served
        lateness[index, service["point"]]["late_s"] += is_late
    head["tokens"] += head["tokens_per_s"]


@subkernel
def draw_power(shared: Shared, site: Site, phases_kw: Array, fitted_kw: Array) -> None:
    """Write each phase's power, and what a controller would expect of its inference servers."""
    head, settings, count = site.head, shared.settings[0], len(site.services)
    training_w = head["training_gpus"] * training_w_per_gpu(settings, head)
    for phase in range(3):
        draw = (
            power_draw(head["noise_key"], head["time_s"], count, phase)
            if settings["noise"]
            else 0.0
        )
        watts, fitted_w = draw_power_w(shared.points, site.services, phase, draw), 0.0
        for index, service in enumerate(site.services):
            point = shared.points[index, service["point"]]
            fitted_w += service["phase_replicas"][phase] * point["fitted_power_w"]
        phases_kw[phase] = settings["base_kw"] + (watts + training_w / 3) / 1000
        fitted_kw[phase] = fitted_w / 1000
