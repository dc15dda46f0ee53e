"""The only way to the records of a run. `log.py` is its entry."""
