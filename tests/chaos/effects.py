"""The application's own data: a table, or a Redis list, with no unique key, so that a repeated write shows."""

import time
from contextlib import closing

from tests.chaos.records import Effect
from tests.support.stores import connect, family, query


def create(url):
    if family(url) != "redis":
        query(url, "CREATE TABLE effects (effect varchar(400))")


def write(connection, names, began=0.0, value="-"):
    if hasattr(connection, "rpush"):
        connection.rpush("effects", *_texts(names, began, value))
    else:
        with closing(connection.cursor()) as cursor:
            cursor.execute(_insert(names, began, value))


async def awrite(connection, names, began, value="-"):
    if hasattr(connection, "rpush"):
        connection.rpush("effects", *_texts(names, began, value))
    else:
        await (getattr(connection, "execute", None) or connection.query)(_insert(names, began, value))


def read(url):
    if family(url) == "redis":
        with connect(url) as connection:
            texts = [text.decode() for text in connection.lrange("effects", 0, -1)]
    else:
        texts = [text for (text,) in query(url, "SELECT effect FROM effects")]
    return [Effect(name, float(began), float(at), value) for name, began, at, value in map(str.split, texts)]


def _texts(names, began, value):
    rest = f"{began} {time.monotonic()} {value}"
    return [f"{name} {rest}" for name in names]


def _insert(names, began, value):
    return "INSERT INTO effects VALUES " + ", ".join(f"('{text}')" for text in _texts(names, began, value))
