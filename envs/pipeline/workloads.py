"""The workload that the options of pipeline-v0 stand for."""

from pathlib import Path

from rackgym.envs.pipeline.options import DEFAULT_SPREADS, PipelineOptions
from rackgym.sim.core.errors import UserError
from rackgym.sim.pipeline.readers import read_weights
from rackgym.sim.pipeline.schedule import Schedule
from rackgym.sim.pipeline.torch_csv import read_schedule_with_notes
from rackgym.sim.pipeline.workload import (
    Costs,
    DurationSpec,
    PipelineWorkload,
)


def pipeline_workload(options: PipelineOptions) -> PipelineWorkload:
    """Read and check what the options name."""
    has_part = True, options.include_encoder, options.include_generator
    measured, notes = read_weights(options.weights, has_part) if options.weights else (None, [])
    imported, more = (
        _imported(options, options.schedule_file) if options.schedule_file else (None, [])
    )
    specs = {
        kind: DurationSpec(
            mean=mean, variance=options.variances.get(kind, 0), min_value=options.min_duration
        )
        for kind, mean in options.durations.items()
    }
    memory = options.encoder_memory, options.generator_memory
    spreads = DEFAULT_SPREADS | options.model_dump(include=set(DEFAULT_SPREADS), exclude_none=True)
    return PipelineWorkload(
        options,
        Costs(specs, options.latency, options.weight_grad_share, *memory),
        options.include_encoder,
        options.include_generator,
        tuple(spreads.values()),
        measured,
        notes + more,
        options.reorder,
        options.memory_cap,
        imported,
    )


def _imported(options: PipelineOptions, path: Path) -> tuple[Schedule, list[str]]:
    schedule, notes = read_schedule_with_notes(path)
    sizes = schedule.num_ranks, schedule.num_microbatches
    if sizes != (options.pp_size, options.num_microbatches):
        raise UserError(f"{path} is for --pp-size {sizes[0]} --num-microbatches {sizes[1]}")
    return schedule, notes
