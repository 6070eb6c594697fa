"""Reading users' files, and writing ours. Each domain's own formats are in its `readers.py`."""
