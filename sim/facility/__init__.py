"""A supercomputer: whole-node batch jobs, the power they draw, and the plant that cools it."""
