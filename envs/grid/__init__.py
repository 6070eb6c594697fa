"""Holding a feeder's voltages in band by choosing the batch sizes of an LLM datacenter."""

TASKS = {"grid-v0": "GridTask"}
OPTIONS = {"grid-v0": "GridOptions"}
