"""The options that pick jobs, for every command that lists or changes them."""

from __future__ import annotations

import functools
from typing import Any, Final

import click

from towline._cli import documents, options, values
from towline._common.text import suggest
from towline._jobs.states import State


def _states(value: object) -> list[str]:
    given = [word.strip().lower() for word in str(value).split(",")]
    for word in given:
        if word not in tuple(State):
            raise click.BadParameter(f"the states are {', '.join(State)}.{suggest(word, map(str, State))}")
    return given


def _filled(value: object) -> object:
    if value == "":  # most likely an unset shell variable, and it would match every job
        raise ValueError("must have some text")
    return value


def _object(value: object) -> object:
    found = documents.value(str(value), """'{"name": "value"}'""")
    if not (isinstance(found, dict) and found):  # an empty one would match every job
        raise ValueError('must be a JSON object with at least one member, such as {"name": "value"}')
    return found


_OBJECT: Final = options.Value("json", _object)
_NAME: Final = options.Value("name", _filled)
_TEXT: Final = options.Value("text", _filled)
_FILTERS: Final[dict[str, dict[str, Any]]] = {
    "state": {"type": options.Value("state", _states), "multiple": True, "help": "In this state. May be repeated."},
    "task": {"type": _NAME, "help": "Whose current step is this task."},
    "queue": {"type": _NAME, "help": "In this queue."},
    "key": {"type": _TEXT, "help": "Enqueued with this key."},
    "error_type": {"type": _NAME, "help": "Whose last error is of this class, such as TimeoutError."},
    "since": {"type": options.Value("when", values.instant), "help": "Created since: 15m, 2d or 2030-01-31T09:00Z."},
    "until": {"type": options.Value("when", values.instant), "help": "Created before then, written like --since."},
    "search": {"type": _TEXT, "help": "With this in their arguments, error and so on, in any case: order_id=7."},
    "contains": {"type": _TEXT, "help": "With this text in their arguments or meta."},
    "args": {"type": _OBJECT, "help": """With these arguments, now or at first: '{"order_id": 7}'."""},
    "meta": {"type": _OBJECT, "help": """With these values in their meta: '{"tenant": "acme"}'."""},
    "origin": {"type": _NAME, "help": "Enqueued as this task, whatever their current step."},
}


def filtered(command: options.Command) -> options.Command:
    """Give a command the filters. It receives those that were given as `match`, keywords for `Client.jobs`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        arguments["state"] = [state for some in arguments["state"] for state in some]
        match = {name: value for name in _FILTERS if (value := arguments.pop(name))}
        return command(match=match, **arguments)

    for name, attributes in reversed(_FILTERS.items()):
        click.option(f"--{name.replace('_', '-')}", **attributes)(run)
    return run
