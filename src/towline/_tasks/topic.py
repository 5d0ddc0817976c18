"""A name and a type for the messages that are sent to a job, or the values that it emits."""

from __future__ import annotations

import builtins
import weakref
from typing import Any, Final, Generic, Literal, TypeVar, get_args, get_origin, overload

from towline._common.checks import check_name
from towline._common.errors import ConfigError, LossyValueWarning, warn
from towline._common.text import brief
from towline._tasks import codec, hints
from towline._tasks.call import BadArguments
from towline._tasks.value_type import ValueType

T = TypeVar("T")

#: Every topic in this process, so that `towline check` can find the types of stored messages.
DEFINED: Final[weakref.WeakSet[Topic[Any]]] = weakref.WeakSet()


class Topic(Generic[T]):
    """Values of one `type`, under a `name` that is stored with them. The type may not admit None.

    Type checkers cannot infer a union, so say it twice: `Topic[Yes | No]("answer", Yes | No)`.
    """

    name: str
    type: object

    @overload
    def __init__(self, name: str, type: builtins.type[T]) -> None: ...
    @overload
    def __init__(self, name: str, type: object) -> None: ...
    def __init__(self, name: str, type: object) -> None:
        self.name = check_name(name, "a topic's name", ConfigError)
        self.type = type
        if _admits_none(type):
            raise ConfigError(
                f"the type of the topic {self.name} admits None, which is what ctx.receive gives at its timeout; "
                "use a type without None, such as a union of two classes"
            )
        if not _is_annotation(type):
            raise ConfigError(f"the topic {self.name} needs a type, such as str or a dataclass, not {brief(type)}")
        self._type = ValueType(type, hints.Scope(_admits_none, {}))
        self._warned = False
        DEFINED.add(self)

    def __repr__(self) -> str:
        return f"<Topic {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Topic, (self.name, self.type)

    def _encode(self, value: object) -> str:
        """The JSON to store. Raises `InvalidJob` for a value that would not decode."""
        text, change = self._type.encode(value, f"a value for the topic {self.name}")
        if change and not self._warned:
            warn(f"on the topic {self.name}, {change}", LossyValueWarning)
            self._warned = True
        return text

    def _decode(self, text: str) -> T:
        value: T = self._type.decode(text, f"a value on the topic {self.name}")
        return value


def topic_name(topic: object) -> str:
    """The name of a topic that is given as a `Topic` or by name."""
    if isinstance(topic, Topic):
        return topic.name
    if not isinstance(topic, str):
        raise BadArguments(f"a topic is given as a towline.Topic or its name, not {brief(topic)}")
    return check_name(topic, "a topic's name")


def encode_for(topic: Topic[Any] | str, value: object) -> str:
    """The JSON of a value for a topic. If that is given by name, only its reader can check the type."""
    if value is None:
        raise BadArguments(f"a value for the topic {topic_name(topic)} cannot be None; send True, or an empty dict")
    return topic._encode(value) if isinstance(topic, Topic) else codec.encode(value, f"a value for the topic {topic}")


def _admits_none(annotation: object) -> bool:
    for member in map(hints.bare, hints.alternatives(annotation)):
        if any(member is each for each in (None, type(None), Any, object)):
            return True
        if len(hints.alternatives(member)) > 1 and _admits_none(member):
            return True
        if get_origin(member) is Literal and None in get_args(member):
            return True
    return False


def _is_annotation(annotation: object) -> bool:
    return isinstance(annotation, type) or type(annotation).__module__ in ("types", "typing", "typing_extensions")
