"""The part of `towline show` that is about a durable function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from towline._cli import output
from towline._cli.output import Cell, clip, compact, stamp, text
from towline._common.text import first_few
from towline._ops.durable import view

if TYPE_CHECKING:
    from rich.console import RenderableType


def sections(function: view.Function) -> Iterator[RenderableType]:
    """All but its children, which are listed as any jobs are."""
    if calls := function.checkpoints:
        yield heading("Checkpoints", "the last", len(calls), function.checkpoint_count)
        yield output.table(("When", "Call", "Name", "State", "Details"), map(_call_row, calls), whole=["When", "State"])
    if unread := function.messages:
        yield heading("Unread messages", "the first", len(unread), function.message_count)
        yield output.table(("Sent", "Topic", "Value"), (_message_row(each)[:3] for each in unread), whole=["Sent"])
    if function.set_aside:
        yield text("Messages set aside", "bold")
        yield output.table(("Sent", "Topic", "Value", "Why"), map(_message_row, function.set_aside), whole=["Sent"])


def heading(title: str, which: str, shown: int, count: int) -> RenderableType:
    return text(title + (f" ({which} {shown:,} of {count:,})" if count > shown else ""), "bold")


def _call_row(call: view.CheckpointInfo) -> Sequence[Cell]:
    notes = []
    if call.children:
        more = f" ({call.child_count:,} in all)" if call.child_count > len(call.children) else ""
        shown = first_few(list(map(str, call.children[: 3 if more else None])))
        notes.append(f"job{'s' * (call.child_count > 1)} {shown}{more}")
    if call.until:
        notes.append(f"until {stamp(call.until)}")
    if call.value is not None:
        notes.append(clip(compact(call.value), 120))
    name = call.name + (f" #{call.repeat + 1}" if call.repeat else "")
    return stamp(call.at), call.kind, name, call.state.replace("_", " "), "; ".join(notes)


def _message_row(message: view.Message) -> Sequence[Cell]:
    return stamp(message.at), message.topic, clip(compact(message.value), 120), message.problem
