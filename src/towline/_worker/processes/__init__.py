"""Running attempts in child processes: `pool` is the worker's side, and `child` the other."""
