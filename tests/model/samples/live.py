from typing import Any, assert_type

import towline
from towline import Chunk
from towline.web import create_live_app, job_token

words = towline.Topic("words", str)


def speak(ctx: towline.Context, other: towline.AsyncContext) -> None:
    ctx.emit(words, "hello")
    other.emit(words, "hello")
    ctx.emit(words, 3)  # rejected


async def listen(client: towline.Client, async_client: towline.AsyncClient) -> None:
    for chunk in client.follow(1, words):
        assert_type(chunk, Chunk[str])
        assert_type(chunk.rewind_to, int | None)
    async for each in async_client.follow(1, words, after=3):
        assert_type(each.value, str)
    assert_type(next(client.follow(1, "words")), Chunk[Any])
    assert_type(job_token(1, secret="secret", topics=[words, "notes"]), str)
    create_live_app(client)  # rejected
