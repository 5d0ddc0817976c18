"""For child processes to import."""

import towline

tasks = towline.Registry()
TOKENS = towline.Rate(100, 3600, cost="estimate")


@tasks.task(process=True)
def in_child(ctx: towline.Context, estimate: int, retry_after: int = 0) -> None:
    ctx.spent(TOKENS, 1)
    if retry_after:
        raise towline.Throttled(retry_after)


@tasks.task(rate=None)
def probe() -> None:
    pass
