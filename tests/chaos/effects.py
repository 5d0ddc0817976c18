"""The application's own data: a table, or a Redis list, with no unique key, so that a repeated write shows."""

import time
from contextlib import closing

from tests.chaos.invariants import Effect
from tests.support.stores import connect, family, query


def create(url):
    if family(url) != "redis":
        query(url, "CREATE TABLE effects (effect varchar(200))")


def write(connection, name, began=0.0):
    if hasattr(connection, "rpush"):
        connection.rpush("effects", _text(name, began))
    else:
        with closing(connection.cursor()) as cursor:
            cursor.execute(_insert(name, began))


async def awrite(connection, name, began):
    if hasattr(connection, "rpush"):
        connection.rpush("effects", _text(name, began))
    else:
        await (getattr(connection, "execute", None) or connection.query)(_insert(name, began))


def read(url):
    if family(url) == "redis":
        with connect(url) as connection:
            texts = [text.decode() for text in connection.lrange("effects", 0, -1)]
    else:
        texts = [text for (text,) in query(url, "SELECT effect FROM effects")]
    return [Effect(name, float(began), float(at)) for name, began, at in map(str.split, texts)]


def _text(name, began):
    return f"{name} {began} {time.monotonic()}"


def _insert(name, began):
    return f"INSERT INTO effects VALUES ('{_text(name, began)}')"
