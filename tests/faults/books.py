"""An application's data on any store: a table, or a Redis list. Nothing in it is unique, so a repeat shows."""

from contextlib import closing, contextmanager
from urllib.parse import parse_qs, urlsplit

from tests.support.steps import Ledger, transaction
from tests.support.stores import connect, family


def ledger_on(url, *, create=True):
    return _RedisLedger(url) if family(url) == "redis" else _SqlLedger(url, create)


class _SqlLedger(Ledger):
    def __init__(self, url, create):
        super().__init__(url, create=create)
        self._reader = None

    @contextmanager
    def transaction(self):
        """The application's own, with the function that commits it."""
        with transaction(self.url) as connection:
            yield connection, connection.commit

    def entries(self):
        self._reader = self._reader or connect(self.url)
        with closing(self._reader.cursor()) as cursor:
            cursor.execute(f"SELECT entry FROM {self.table} ORDER BY entry")
            return [entry for (entry,) in cursor.fetchall()]

    def close(self):
        if self._reader:
            self._reader.close()


class _RedisLedger:
    def __init__(self, url):
        self.key = "{" + parse_qs(urlsplit(url).query).get("namespace", ["app"])[0] + "}ledger"
        self._redis = connect(url)

    @contextmanager
    def transaction(self):
        with self._redis.pipeline() as pipeline:
            yield pipeline, pipeline.execute

    def write(self, pipeline, entry):
        pipeline.rpush(self.key, entry)

    async def awrite(self, pipeline, entry):
        self.write(pipeline, entry)

    def entries(self):
        return sorted(map(int, self._redis.lrange(self.key, 0, -1)))

    def close(self):
        self._redis.close()
