"""The fault harness. docs/reliability.md says what it does, and `run.py` is where to start reading."""
