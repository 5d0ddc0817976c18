"""Tasks that say where they ran."""

import os
import time

import towline

tasks = towline.Registry()


@tasks.task
def whereabouts(ctx: towline.Context) -> tuple[bool, int]:
    ctx.begin()
    return hasattr(os, "fork"), os.getpid()


@tasks.task(process=True)
def whereabouts_of_a_child(ctx: towline.Context) -> tuple[bool, int]:
    return whereabouts(ctx)


@tasks.task(process=True)
def linger(ctx: towline.Context) -> None:
    ctx.progress(1)
    time.sleep(600)
