"""A table, and small operations on it, to stand in for a store."""

from tests.support.stores import family, query
from towline._db.address import parse
from towline._db.contract import Statement


def statements(*requests):
    """Work that sends each in turn, and returns the last one's rows."""

    def work(mode):
        rows = None
        for request in requests:
            rows = yield Statement(request) if isinstance(request, str) else request
        return [tuple(row) for row in rows]

    return work


def report_mode(mode):
    yield Statement("SELECT 1")
    return mode


class Notes:
    def __init__(self, url):
        self.url = url
        self.table = f"{parse(url).namespace}_notes"
        charset = " CHARACTER SET utf8mb4" if family(url) == "mysql" else ""
        query(url, f"CREATE TABLE {self.table} (id bigint PRIMARY KEY, body varchar(50){charset})")

    def insert(self, id):
        return f"INSERT INTO {self.table} (id) VALUES ({id})"

    def ids(self):
        """What has been committed."""
        return [id for (id,) in query(self.url, f"SELECT id FROM {self.table} ORDER BY id")]

    def round_trip(self, mode):
        """Writes 1, 2 and 2**40, with everything that a library might mangle."""
        insert = f"INSERT INTO {self.table} (id, body) VALUES (?, ?)"
        yield Statement(insert, [1, "50% '?' %s 🚢"])
        yield Statement(insert, [(2, None), (2**40, "")], many=True)
        yield Statement(insert, [], many=True)
        rows = yield Statement(
            f"SELECT id, body, '?%' AS mark FROM {self.table} WHERE id IN (?, ?, ?) ORDER BY id", IDS
        )
        assert [tuple(row) for row in rows] == [(1, "50% '?' %s 🚢", "?%"), (2, None, "?%"), (2**40, "", "?%")]
        assert (yield Statement("SELECT 'a?'"))[0][0] == "a?"
        if family(self.url) == "postgres":
            arrays = "SELECT * FROM unnest(?::bigint[], ?::text[], ?::bigint[]) AS given (a, b, c)"
            rows = yield Statement(arrays, [[1, 2**40], [None, None], []])
            assert [tuple(row) for row in rows] == [(1, None, None), (2**40, None, None)]
        return mode


IDS = [1, 2, 2**40]
