"""A stand-in for a model's server. It speaks the real protocol, but its replies follow a script."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from .model import Message, Reply, ToolCall

app = FastAPI(title="A scripted model")


def reply_to(messages: list[Message], has_tools: bool) -> Reply:
    if not has_tools:  # asked to summarise a document
        return Reply(messages[-1]["content"].partition(". ")[0].removesuffix(".") + ".")
    results = [each["content"] for each in messages if each["role"] == "tool"]
    if not results:
        calls = [ToolCall(f"read-{name}", "read", json.dumps({"document": name})) for name in ("order", "policy")]
        return Reply("I am sorry to hear that. Let me read your order and our returns policy.", calls)
    if len(results) == 2:
        text = f"{' '.join(results)} So you are owed $40, and I am asking a colleague to approve that."
        return Reply(text, [ToolCall("refund-1", "refund", json.dumps({"dollars": 40}))])
    if results[-1].startswith("Refunded"):
        return Reply("It is approved, and the money is on its way to your card.")
    return Reply("I could not get that approved. A colleague will write to you today.")


async def think(reply: Reply, words_said: int) -> None:
    await asyncio.sleep(0.08)


@app.post("/v1/chat/completions")
async def complete(request: dict[str, Any]) -> StreamingResponse:
    reply = reply_to(request["messages"], "tools" in request)

    def event(**data: object) -> str:
        return f"data: {json.dumps(data)}\n\n"

    async def events() -> AsyncIterator[str]:
        for said, word in enumerate(re.findall(r"\s*\S+", reply.text)):
            await think(reply, said)
            yield event(choices=[{"delta": {"content": word}}])
        for index, call in enumerate(reply.as_message().get("tool_calls", ())):
            yield event(choices=[{"delta": {"tool_calls": [{"index": index, **call}]}}])
        yield event(choices=[], usage={"total_tokens": (len(json.dumps(request)) + len(reply.text)) // 4})
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
