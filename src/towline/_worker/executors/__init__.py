"""Where handlers run: on the worker's loop, in threads, or in child processes. `contract` is what the three share."""
