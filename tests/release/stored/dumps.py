"""A store's contents as text, and back again, through its plain driver. Loading uses nothing of Towline's."""

import json
import re
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.support.stores import connect, family, query

FILES = {"sqlite": "sqlite.sql", "postgres": "postgres.sql", "mysql": "mysql.sql", "redis": "redis.jsonl"}
HOME = Path(__file__).parent
VERSIONS = sorted(int(each.name[1:]) for each in HOME.glob("v[0-9]*"))

_TABLES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table'",
    "postgres": "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
    "mysql": "SHOW TABLES",
}


def folder(version):
    return HOME / f"v{version}"


def text(version, url):
    return (folder(version) / FILES[family(url)]).read_text(encoding="utf-8")


def load(version, url):
    """Into the URL's namespace, which must be empty."""
    name, kind = namespace(url), family(url)
    dump = text(version, url).replace("towline_", f"{name}_").replace("{towline}", f"{{{name}}}")
    with closing(connect(url)) as connection:
        if kind == "sqlite":
            connection.executescript(f"BEGIN; {dump} COMMIT;")
        elif kind == "postgres":
            connection.execute("SET standard_conforming_strings = on")
            connection.execute(dump.encode())
        elif kind == "mysql":
            for statement in dump.split(";\n")[:-1]:
                connection.query(statement)
        else:
            for line in dump.splitlines():
                connection.execute_command(*json.loads(line))


def namespace(url):
    return parse_qs(urlsplit(url).query).get("namespace", ["towline"])[0]


def tables(url):
    return sorted(name for (name,) in query(url, _TABLES[family(url)]) if name.startswith(f"{namespace(url)}_"))


def sql_dump(url, script):
    """`script` is what `towline migrate --sql` prints. Its rows give way to the store's own."""
    kind = family(url)
    lines = ["SET sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES';"] if kind == "mysql" else []
    lines += (line for line in script.splitlines() if not line.startswith("INSERT INTO"))
    for table in tables(url):
        columns = query(url, f"SHOW COLUMNS FROM {table}") if kind == "mysql" else ()
        generated = {column[0] for column in columns if "GENERATED" in column[-1]}
        with closing(connect(url)) as connection, closing(connection.cursor()) as cursor:
            cursor.execute(f"SELECT * FROM {table}")
            names = [column[0] for column in cursor.description]
            rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
        for row in sorted(rows, key=lambda row: [value for value in row.values() if value is not None][:1]):
            row = {name: value for name, value in row.items() if value is not None and name not in generated}
            lines.append(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(map(_literal, row.values()))});")
        if kind == "postgres" and "id" in names:
            lines.append(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table};")
    return "".join(f"{line}\n" for line in lines)


def _literal(value):
    value = value.decode() if isinstance(value, bytes) else value
    return str(value) if isinstance(value, int) else "'{}'".format(value.replace("'", "''"))


def redis_dump(url):
    """One command a line. Keys that lapse by themselves are no part of the format."""
    lines, prefix = [], f"{{{namespace(url)}}}"
    with closing(connect(url)) as redis:
        for key in sorted(set(redis.scan_iter(f"{prefix}*", 1000))):
            if redis.pttl(key) == -1:
                name, *values = _contents(redis, key)
                words = [name, key.decode().replace(prefix, "{towline}"), *(each.decode() for each in values)]
                lines.append(json.dumps(words, ensure_ascii=False) + "\n")
    return "".join(lines)


def _contents(redis, key):
    match redis.type(key):
        case b"string":
            return "SET", redis.get(key)
        case b"hash":
            return "HSET", *(each for pair in sorted(redis.hgetall(key).items()) for each in pair)
        case b"list":
            return "RPUSH", *redis.lrange(key, 0, -1)
        case b"set":
            return "SADD", *sorted(redis.smembers(key))
        case b"zset":
            members = redis.zrange(key, 0, -1, withscores=True)
            return "ZADD", *(each for member, score in members for each in (b"%d" % score, member))
    raise ValueError(f"{key} is of a type that cannot be dumped yet")


def structure(url):
    """The tables, indexes and functions, in the database's own words."""
    name = namespace(url)
    match family(url):
        case "sqlite":
            rows = query(url, f"SELECT sql FROM sqlite_master WHERE tbl_name GLOB '{name}_*' AND sql NOT NULL")
        case "mysql":
            rows = [query(url, f"SHOW CREATE TABLE {table}")[0][1:] for table in tables(url)]
        case "postgres":
            rows = query(url, _POSTGRES_STRUCTURE, {"prefix": f"{name}_"})
    described = (re.sub(r" AUTO_INCREMENT=\d+", "", each).replace(f"{name}_", "towline_") for (each,) in rows)
    return "\n".join(sorted(described))


_POSTGRES_STRUCTURE = """
    SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, collation_name, is_nullable,
                     column_default, identity_generation)
    FROM information_schema.columns WHERE starts_with(table_name, %(prefix)s)
    UNION ALL SELECT indexdef FROM pg_indexes WHERE starts_with(tablename, %(prefix)s)
    UNION ALL SELECT concat_ws(' ', relname, reloptions) FROM pg_class WHERE starts_with(relname, %(prefix)s)
    UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE starts_with(proname, %(prefix)s)"""
