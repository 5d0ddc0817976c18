"""A language model, behind the chat completions API that most vendors and local servers offer."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

import towline

LOCAL = f"http://127.0.0.1:{os.environ.get('PORT', '8000')}/model/v1"

Message = dict[str, Any]


@dataclass
class ToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""  # JSON, if the model got it right


@dataclass
class Reply:
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    tokens: int | None = None

    def as_message(self) -> Message:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.calls
        ]
        return {"role": "assistant", "content": self.text, **({"tool_calls": calls} if calls else {})}


async def chat(
    messages: list[Message],
    *,
    max_tokens: int,
    tools: Sequence[Message] = (),
    on_words: Callable[[str], object] = lambda words: None,
) -> Reply:
    """Ask for the next message. `on_words` is given its text as that arrives."""
    request = {
        "model": os.environ.get("MODEL_NAME", "local"),
        "messages": messages,
        "max_completion_tokens": max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        **({"tools": tools} if tools else {}),
    }
    headers = {"authorization": f"Bearer {key}"} if (key := os.environ.get("MODEL_KEY")) else {}
    async with (
        httpx.AsyncClient(base_url=os.environ.get("MODEL_URL", LOCAL), headers=headers, timeout=120) as http,
        http.stream("POST", "chat/completions", json=request) as response,
    ):
        if response.status_code == 429:
            after = response.headers.get("retry-after", "")
            raise towline.Throttled(int(after) if after.isdecimal() else 10)
        response.raise_for_status()
        reply = Reply()
        async for line in response.aiter_lines():
            name, _, data = line.partition(":")
            if name == "data" and data.strip() == "[DONE]":
                return reply
            if name == "data" and (words := _add(reply, json.loads(data))):
                on_words(words)
    raise ConnectionError("the model's reply broke off")  # so that half a reply is never saved


def _add(reply: Reply, event: dict[str, Any]) -> str:
    """Add one event to the reply, and return the words in it."""
    if usage := event.get("usage"):
        reply.tokens = usage["total_tokens"]
    delta = event["choices"][0]["delta"] if event.get("choices") else {}
    for part in delta.get("tool_calls") or ():
        if part["index"] == len(reply.calls):
            reply.calls.append(ToolCall(part["id"], part["function"]["name"]))
        reply.calls[part["index"]].arguments += part["function"].get("arguments") or ""
    words: str = delta.get("content") or ""
    reply.text += words
    return words
