"""The model written out again in plain Python, from its description, to check the kernels."""

from rackgym.sim.pipeline.ops import KIND_NAMES


def listed(schedule):
    """Each op as (rank, kind's name, microbatch, stage)."""
    return [(rank, KIND_NAMES[kind], i, stage) for rank, kind, i, stage in schedule.ops.tolist()]


def needs(ops):
    """For each op, the indices of the ops of its microbatch that must end before it starts."""
    index = {op[1:]: number for number, op in enumerate(ops)}
    last = max(op[3] for op in ops)
    found = []
    for _, kind, i, s in ops:
        backward = [("F", s), ("GB", s)] if s == last else [("F", s), ("B", s + 1), ("I", s + 1)]
        wanted = {
            "VF": [],
            "F": [("F", s - 1)] if s else [("VF", 0)],
            "GF": [("F", last)],
            "GB": [("GF", last)],
            "B": backward,
            "I": backward,
            "W": [("I", s)],
            "VB": [("B", 0), ("VF", 0)],
        }[kind]
        found.append([index[k, i, stage] for k, stage in wanted if (k, i, stage) in index])
    return found


def earliest_starts(timeline):
    """For each op, the soonest it could start, given when the ops that it waits for end."""
    ops, ends = listed(timeline.schedule), timeline.ends
    latency, earliest = timeline.work.costs.latency, []
    for number, (op, needed) in enumerate(zip(ops, needs(ops), strict=True)):
        times = [ends[other] + latency * (ops[other][0] != op[0]) for other in needed]
        if number and ops[number - 1][0] == op[0]:
            times.append(ends[number - 1])
        earliest.append(max(times, default=0))
    return earliest


def peak_memory(timeline, num_ranks):
    """With encoder and generator activations of 0.5."""
    held, peak = {}, 0
    llm = num_ranks / timeline.schedule.num_stages
    for rank, kind, i, _ in listed(timeline.schedule):
        weights = timeline.work.weights[i]
        size = {"V": 0.5 * weights[1], "G": 0.5 * weights[2]}.get(kind[0], llm * weights[0])
        held[rank] = held.get(rank, 0) + size * {"F": 1, "I": 0}.get(kind[-1], -1)
        peak = max(peak, held[rank])
    return peak
