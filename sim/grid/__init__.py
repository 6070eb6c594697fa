"""An LLM datacenter on an unbalanced three-phase distribution feeder."""
