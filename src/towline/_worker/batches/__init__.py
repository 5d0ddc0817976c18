"""Running the jobs of a `@tasks.batch` task. An admission chooses the members (`_ops/flow/batches.py`).

Each call of the handler is an `Attempt` that has several claims (`execute`), with its own timeout and transaction. A
batch keeps its slot from one call to the next, until every member has an outcome (`run`).
"""
