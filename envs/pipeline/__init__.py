"""Scheduling one pipeline-parallel training step."""

TASKS = {"pipeline-v0": "PipelineTask"}
OPTIONS = {"pipeline-v0": "PipelineOptions"}
