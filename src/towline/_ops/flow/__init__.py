"""Starting jobs that have a limit, a rate or `fair_by`, at a cost that follows the jobs started and not those waiting.

Such jobs wait in partitions (`_tasks/flow.py`), outside the plain claim. Each partition with pending jobs has a pointer
(`_ops/pointers.py`), which is either in its task's ready list or deferred at the gate that holds it up, until a timer
(`_ops/timers.py`) brings it back. An admission reads the front of the ready lists (`survey`) and those partitions'
`gates`, chooses (`plan`), and then starts its choice if the gates are still as it read them (`admission`).

Only `gates` and `admission` keep the limits. Pointers say where to look, and `labels` replaces any that are missing.
"""
