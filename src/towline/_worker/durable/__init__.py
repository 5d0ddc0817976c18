"""Durable functions, as a handler meets them: `ctx.once`, and the waits `sleep`, `receive`, `run` and `gather`.

A function runs again from the top after each wait and each failure. What it has saved is found by name, and given back
without doing the work again. A wait that is not over raises `Parked`, and the attempt ends by parking the job.

Each call is two functions. The first runs at once, to check the arguments and count the name. It returns `Steps`, which
a `def` handler drives and an `async def` one awaits.
"""
