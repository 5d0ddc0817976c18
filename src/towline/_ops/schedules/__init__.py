"""Turning schedules into jobs. A schedule's position moves in the transaction that enqueues its tick.

There are two kinds, which share their names and their `rules`. Those `from_code` are ticked by the workers that have
that code. Those made at `run_time` are whole in the store, and any worker ticks them. A client uses `manage` and
`listing` for both.
"""
