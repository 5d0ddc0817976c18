"""The agent, which is one function, and its tools, which are jobs of their own."""

import json
import logging
from dataclasses import dataclass
from datetime import timedelta

import towline
from towline import AsyncContext, Rate, Topic

from . import model
from .model import Message, Reply, ToolCall

MOST_TURNS = 10
REPLY_TOKENS = 500
INSTRUCTIONS = "You help a shop's customers. Read the order and the policy before you offer a refund. Be brief."
DOCUMENTS = {
    "order": "You bought a kettle for $40 last week. It was paid for by card, and delivered on Tuesday.",
    "policy": "We refund broken goods within 30 days. Gift cards cannot be refunded.",
}


@dataclass
class Request:
    call_id: str
    dollars: int


@dataclass
class Decision:
    call_id: str
    approved: bool


words = Topic("words", str)
requests = Topic("requests", Request)
decisions = Topic("decisions", Decision)

tokens = Rate(20_000, seconds=60, cost="estimate", group="tool-tokens")
tasks = towline.Registry("agent", strict=True)
logger = logging.getLogger(__name__)


def tool(name: str, description: str, **parameters: object) -> Message:
    schema = {"type": "object", "properties": parameters, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TOOLS = [
    tool("read", "Get a summary of a document.", document={"type": "string", "enum": list(DOCUMENTS)}),
    tool("refund", "Refund the customer, if a colleague approves.", dollars={"type": "integer"}),
]


@tasks.task(lease=5)  # someone is watching, so another worker takes over soon after this one is lost
async def agent(ctx: AsyncContext, question: str) -> str:
    messages: list[Message] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    for turn in range(MOST_TURNS):
        reply = await ctx.once(f"turn {turn}", speak, ctx, messages)
        if not reply.calls:
            return reply.text
        messages.append(reply.as_message())
        for call in reply.calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": await use_tool(ctx, turn, call)})
    raise towline.Fatal(f"the model had not finished after {MOST_TURNS} turns")


async def speak(ctx: AsyncContext, messages: list[Message]) -> Reply:
    """Its words are kept with its checkpoint. If that is never saved, the page takes them back."""
    reply = await model.chat(messages, max_tokens=REPLY_TOKENS, tools=TOOLS, on_words=lambda w: ctx.emit(words, w))
    if reply.text:
        ctx.emit(words, "\n\n")
    return reply


async def use_tool(ctx: AsyncContext, turn: int, call: ToolCall) -> str:
    name = f"turn {turn}, {call.name}"
    try:
        arguments = json.loads(call.arguments)
    except ValueError:
        arguments = None
    match call.name, arguments:
        case "read", {"document": str(document)} if document in DOCUMENTS:
            estimate = len(DOCUMENTS[document]) // 2 + REPLY_TOKENS
            return await ctx.run(read.bind(document, estimate), name=name)
        case "refund", {"dollars": int(dollars)} if dollars > 0:
            request = Request(f"{turn}/{call.id}", dollars)
            ctx.emit(requests, request)
            decision = await ctx.receive(decisions, timeout=timedelta(days=2), name=name)
            if decision != Decision(request.call_id, approved=True):
                return "It was not approved."
            return await ctx.run(refund.bind(dollars), name=name)
    return "There is no such tool, or those are not its arguments."


@tasks.task(rate=tokens)
async def read(ctx: AsyncContext, document: str, estimate: int) -> str:
    prompt = [{"role": "system", "content": "Summarise this."}, {"role": "user", "content": DOCUMENTS[document]}]
    reply = await model.chat(prompt, max_tokens=REPLY_TOKENS)
    if reply.tokens is not None:
        ctx.spent(tokens, reply.tokens)
    return reply.text


@tasks.task
async def refund(ctx: AsyncContext, dollars: int) -> str:
    logger.warning("a real shop would refund $%d here, under the key %s", dollars, ctx.idempotency_key)
    return f"Refunded ${dollars}."
