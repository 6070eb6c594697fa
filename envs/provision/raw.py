"""A workflow's stages, GPUs and allocation as tables in real units."""

import numpy as np

from rackgym.envs.columns import Column, Columns, leading, marked, pick
from rackgym.envs.observers import Table, scalars
from rackgym.envs.provision.task import ProvisionTask
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.provision import dynamics as moves
from rackgym.sim.provision.objectives import COST, ENERGY, TIME, TTFF
from rackgym.sim.provision.state import State


def raw_tables(task: ProvisionTask, slots: Array, obs_rows: int) -> dict[str, Table]:
    """What a move would gain is a search's work, and is left out."""
    state = task.simulator.state
    heads = state.heads.take(slots)
    cells = leading(slots, heads["num_cells"], state.cells.shape[1])
    return {
        "actions": _actions(task, slots),
        "scalars": scalars(slots, _scalars(heads)),
        "stages": _stages(state, slots),
        "pools": _pools(state, slots),
        "cells": Table(cells.mask, _cell_columns(state, cells.slots, cells.places)),
    }


def _cell_columns(state: State, slots: Array, places: Array) -> Columns:
    cells = pick(state.cells, slots, places)
    stages = pick(state.stages, slots, cells["stage"])
    parts_s = cells["first_latency_s"] + (np.ceil(stages["units"]) - 1) * cells["latency_s"]
    is_part = np.arange(parts_s.shape[1]) < stages["num_parts"][:, None]
    return {
        "stage": Column("The row of `stages` that such a replica serves", cells["stage"]),
        "pool": Column("The row of `pools` that its GPUs are from", cells["pool"]),
        "gpus": Column("Its GPUs", cells["devices"]),
        "replicas": Column("How many such replicas there are", state.replicas[slots, places]),
        "first_s": Column("Its time for the first chunk", cells["first_s"]),
        "alone_s": Column("Its time for all of the stage's work", (parts_s * is_part).sum(axis=1)),
        "usd_per_h": Column("Its price", cells["price"]),
        "power_w": Column("Its power at work", cells["power_w"]),
        "idle_w": Column("Its power when idle", cells["idle_w"]),
    }


def _actions(task: ProvisionTask, slots: Array) -> Table:
    state, legal = task.simulator.state, marked(slots, task.action_mask[slots])
    is_move = legal.places >= moves.NUM_STOPS
    places, kinds = np.divmod((legal.places - moves.NUM_STOPS) * is_move, moves.NUM_KINDS)
    kinds, cell = np.where(is_move, kinds, NONE), _cell_columns(state, legal.slots, places)
    is_recut = (kinds == moves.RECUT) & ~state.cells["is_narrowest"][legal.slots, places]
    columns = {
        "cell": Column(
            "The row of `cells` that it changes, or -1", np.where(is_move, places, NONE), NONE
        ),
        **{name: each._replace(values=each.values * is_move) for name, each in cell.items()},
        "adds_one": Column("1 if it adds such a replica", kinds == moves.ADD_ONE),
        "adds_several": Column(
            "1 if it adds a quarter as many as there are, and 4 at least",
            (kinds == moves.ADD_SEVERAL) & ~is_recut,
        ),
        "removes_one": Column("1 if it removes one", kinds == moves.REMOVE_ONE),
        "regroups": Column("1 if the whole stage becomes such replicas", kinds == moves.REGROUP),
        "recuts": Column("1 if the stage becomes one of them and narrow ones", is_recut),
        "stops": Column("1 if it ends the episode here", legal.places == moves.STOP),
        "stops_at_best": Column(
            "1 if it ends it at the best allocation so far", legal.places == moves.STOP_AT_BEST
        ),
    }
    return Table(legal.mask, columns)


def _scalars(heads: Array) -> Columns:
    terms = {"time": TIME, "ttff": TTFF, "cost": COST, "energy": ENERGY}
    return {
        **{
            f"scores_{name}": Column("1 if the score has that factor", heads["terms"] & bit > 0)
            for name, bit in terms.items()
        },
        "score": Column("The present allocation's score", heads["score"]),
        "best_score": Column("The lowest so far", heads["best_score"]),
        "time_s": Column("Its time for the whole output", heads["time_s"]),
        "first_s": Column("Its time for the first chunk", heads["first_s"]),
        "playback_s": Column("How long the output plays", heads["playback_s"]),
        "usd_per_h": Column("The price of the whole servers in use", heads["billed_price"]),
        "gpus": Column("GPUs in use", heads["gpus"]),
        "budget": Column("GPUs in all", heads["budget"]),
        "moves_left": Column("Moves until the limit", heads["max_moves"] - heads["moves"]),
    }


def _stages(state: State, slots: Array) -> Table:
    every = leading(slots, state.heads["num_stages"][slots], state.stages.shape[1])
    stages = every.of(state.stages)
    columns = {
        "gpus": Column("The stage's GPUs", stages["gpus"]),
        "time_s": Column("Its time for all its work", stages["time_s"]),
        "first_s": Column("Its time for the first chunk", stages["first_s"]),
        "usd_per_h": Column("The price of its GPUs", stages["price"]),
        "is_single": Column("1 if it can have only one replica", stages["max_replicas"] == 1),
    }
    return Table(every.mask, columns)


def _pools(state: State, slots: Array) -> Table:
    every = leading(slots, state.heads["num_pools"][slots], state.pools.shape[1])
    pools = every.of(state.pools)
    columns = {
        "model": Column("A number for the GPU type", pools["gpu"]),
        "budget": Column("GPUs of that type", pools["budget"]),
        "used": Column("Those in use", pools["used"]),
        "server_gpus": Column("GPUs in a server, which is paid for whole", pools["server_size"]),
        "usd_per_h": Column("The price of one GPU", pools["price"]),
    }
    return Table(every.mask, columns)
