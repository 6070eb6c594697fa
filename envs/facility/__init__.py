"""Scheduling a supercomputer for wait, power, cost and cooling."""

TASKS = {"facility-v0": "FacilityTask"}
OPTIONS = {"facility-v0": "FacilityOptions"}
