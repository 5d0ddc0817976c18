"""Making sure that the store has a schema that this code can use."""

from __future__ import annotations

from towline._common.errors import SchemaError
from towline._db.contract import Op
from towline._store.contract import Store, StoreTransaction
from towline._store.values import Schema


def check(db: StoreTransaction, store: Store, *, migrate: bool = False, command: str = "towline migrate") -> Op[Schema]:
    schema = yield from db.schema()
    outdated = schema is None or schema.version < store.version
    if (outdated and (migrate or store.self_migrating)) or (migrate and (yield from db.missing_parts())):
        yield from db.migrate()
        schema = yield from db.schema()
    if schema is None:
        yield from _refuse_missing_parts(db, store)
        where = f"{store.address} has no Towline tables yet in the namespace {store.address.namespace}"
        raise SchemaError(where, f"run `{command}`")
    if schema.version < store.version:
        raise SchemaError(
            f"{store.address} has schema version {schema.version} and this Towline needs {store.version}",
            f"run `{command}`",
        )
    if schema.oldest_reader > store.version:
        raise SchemaError(
            f"{store.address} has schema version {schema.version}, too new for this Towline, which knows "
            f"{store.version}",
            "upgrade Towline here",
        )
    return schema


def check_whole(db: StoreTransaction, store: Store) -> Op[Schema]:
    """Stricter than `check`, which lets jobs run for as long as they do not need the part that is missing."""
    yield from _refuse_missing_parts(db, store)
    return (yield from check(db, store))


def _refuse_missing_parts(db: StoreTransaction, store: Store) -> Op[None]:
    if missing := (yield from db.missing_parts()):
        problem = f"{store.address} is missing part of Towline's schema ({', '.join(missing)})"
        raise SchemaError(problem, "run `towline migrate`, which rebuilds it and says what was lost")
