"""The largest cluster and trace. Options need these before any heavy library is loaded."""

MAX_NODES = 100_000
MAX_GPUS_PER_NODE = 16
MAX_JOBS = 10_000_000
