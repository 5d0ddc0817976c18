"""Where handlers run: on the loop, in threads, or (in `processes/executor.py`) in child processes."""
