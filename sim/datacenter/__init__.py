"""Training pools, an inference fleet and their cooling, on one feeder and under its limit."""
