"""One training step of a pipelined LLM, with an optional encoder before and generator after it."""
