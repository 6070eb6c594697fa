"""The comparisons on docs/results.md, which benchmarks/results.py runs."""
