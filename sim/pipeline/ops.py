"""The kinds of op, the chain that one microbatch's ops form, and the sizes of a step."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from rackgym.sim.core.arrays import Array, record_type
from rackgym.sim.core.options import Options

MAX_RANKS = 256
MAX_CHUNKS = 16
MAX_MICROBATCHES = 8192
MAX_LLM_OPS = 262_144
MAX_DURATION = 1e9

KIND_NAMES = ("F", "B", "VF", "VB", "GF", "GB", "I", "W")
F, B, VF, VB, GF, GB, INPUT_GRAD, WEIGHT_GRAD = range(8)
"""Forward and backward of the LLM, the encoder and the generator; then the two halves of a B."""
TIMED_KINDS = KIND_NAMES[:6]

PART_NAMES = ("llm", "encoder", "generator")
LLM, ENCODER, GENERATOR = range(3)
PART_OF = np.array([LLM, LLM, ENCODER, ENCODER, GENERATOR, GENERATOR, LLM, LLM])
MEMORY_SIGN = np.array([1, -1, 1, -1, 1, -1, 0, -1])
"""By kind: 1 if it allocates as it starts, -1 if it frees as it ends."""

OP = record_type(
    rank=np.int32,
    kind=np.int32,
    microbatch=np.int32,
    stage=np.int32,  # the first for encoder ops, and the last for generator ops
)


class Shape(Options):
    """The sizes that a schedule's order depends on."""

    pp_size: int = Field(4, ge=1, le=MAX_RANKS)
    """Ranks in the pipeline, one on each device."""
    vpp_size: int = Field(2, ge=1, le=MAX_CHUNKS)
    """Chunks of the LLM on each rank, for the schedules that interleave."""
    num_microbatches: int = Field(8, ge=1, le=MAX_MICROBATCHES)
    """Microbatches in a step."""
    ve_forward_limit: int = Field(3, ge=1, le=MAX_MICROBATCHES)
    """How many encoder activations the BigMac schedules keep on a rank."""

    @model_validator(mode="after")
    def _is_within_the_limit(self) -> Self:
        count = 2 * self.pp_size * self.vpp_size * self.num_microbatches
        if count > MAX_LLM_OPS:
            raise ValueError(
                f"2 x pp_size x vpp_size x num_microbatches is {count:,} ops, "
                f"and the limit is {MAX_LLM_OPS:,}"
            )
        return self


def chain(num_stages: int) -> tuple[Array, Array]:
    """The kind and stage of each *link*: VF, F up the stages, GF, GB, B down the stages, VB."""
    up = np.arange(num_stages)
    kinds = np.repeat([VF, F, GF, GB, B, VB], [1, num_stages, 1, 1, num_stages, 1])
    return kinds, np.concatenate([[0], up, up[[-1, -1]], up[::-1], [0]])


def links_of(ops: Array, num_stages: int) -> Array:
    """Each op's place in the chain. Both halves of a split B have that of the B."""
    kinds, stages, turn = ops["kind"], ops["stage"], num_stages + 1
    fixed = [kinds == kind for kind in (VF, F, GF, GB, VB)]
    return np.select(fixed, [0, 1 + stages, turn, turn + 1, 2 * turn + 1], 2 * turn - stages)
