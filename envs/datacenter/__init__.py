"""Keeping a site's training, inference and cooling within what its grid connection allows."""

TASKS = {"datacenter-v0": "DatacenterTask"}
OPTIONS = {"datacenter-v0": "DatacenterOptions"}
