"""Moving the clock. Between events everything is constant, so every total is an exact sum."""

from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.durations import HOUR_S
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.facility.state import CARBON, NEVER, PRICE, WEATHER, Facility
from rackgym.sim.physics.cooling import LIQUID_SHARE, plant_share


@subkernel
def move_clock(facility: Facility, until_s: int) -> None:
    """Let time pass with the present jobs, and leave the signals' readings up to date."""
    head = facility.head
    while True:
        end_s = until_s
        for edge_s in (head["begin_s"], head["window_end_s"]):
            end_s = min(end_s, edge_s) if head["now_s"] < edge_s else end_s
        for reading in facility.readings:
            if reading["until_s"] <= head["now_s"]:
                _read(reading, facility.steps, head["now_s"])
            end_s = min(end_s, reading["until_s"])
        if end_s <= head["now_s"]:
            return
        if head["now_s"] >= head["begin_s"]:
            _charge(head, facility.readings, end_s - head["now_s"])
        head["now_s"] = end_s


@subkernel
def _read(reading: Record, all_steps: Array, now_s: int) -> None:
    steps = all_steps[reading["first_step"] : reading["end_step"]]
    offset_s = (now_s - reading["zero_s"]) % reading["period_s"]
    following = _first_after(steps, offset_s, reading["next_step"] + 1)
    is_last = following == len(steps)
    change_s = reading["period_s"] if is_last else steps[following]["time_s"]
    reading["next_step"] = 0 if is_last else following
    reading["value"] = steps[following - 1]["value"]
    reading["next_value"] = steps[reading["next_step"]]["value"]
    reading["until_s"] = now_s + change_s - offset_s


@subkernel
def _first_after(steps: Array, time_s: int, likely: int) -> int:
    """The first step that begins after `time_s`, but for step 0; or their number."""
    if likely < len(steps) and steps[likely - 1]["time_s"] <= time_s < steps[likely]["time_s"]:
        return likely
    present, following = 0, len(steps)
    while following - present > 1:
        middle = (present + following) // 2
        if steps[middle]["time_s"] <= time_s:
            present = middle
        else:
            following = middle
    return following


@subkernel
def _charge(head: Record, readings: Array, elapsed_s: int) -> None:
    """The plant counts as settled here: its 70 s lag shows only in the time series."""
    it_w = head["idle_w"] + head["added_w"]
    racks_full_w = head["full_w"] - head["pumps_w"]
    load = (it_w - head["pumps_w"]) / racks_full_w
    plant_w = LIQUID_SHARE * racks_full_w * plant_share(load, readings[WEATHER]["value"])
    to_kwh = elapsed_s / (1000 * HOUR_S)
    head["machine_kwh"] += it_w * to_kwh
    is_inside = head["now_s"] < head["window_end_s"]
    if head["window_end_s"] != NEVER:
        to_kwh *= (is_inside * head["idle_w"] + head["counted_w"]) / it_w
    usd_per_kwh, t_per_kwh = readings[PRICE]["value"], readings[CARBON]["value"] / 1000
    head["it_kwh"] += it_w * to_kwh
    head["it_usd"] += it_w * to_kwh * usd_per_kwh
    head["it_co2_t"] += it_w * to_kwh * t_per_kwh
    head["plant_kwh"] += plant_w * to_kwh
    head["plant_usd"] += plant_w * to_kwh * usd_per_kwh
    head["plant_co2_t"] += plant_w * to_kwh * t_per_kwh
    head["lowest_w"], head["highest_w"] = min(head["lowest_w"], it_w), max(head["highest_w"], it_w)
    head["busy_node_s"] += (head["num_nodes"] - head["free_nodes"]) * elapsed_s * is_inside
    head["wait_s"] += head["counted_waiting"] * elapsed_s
    head["slowdown"] += head["slowdown_per_s"] * elapsed_s
