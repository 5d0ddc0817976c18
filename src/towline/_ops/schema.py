"""Making sure that the store has a schema that this code can use."""

from __future__ import annotations

from towline._common.errors import SchemaError
from towline._db.contract import Op
from towline._store.contract import Schema, Store, StoreTransaction


def check(db: StoreTransaction, store: Store, *, migrate: bool = False, command: str = "towline migrate") -> Op[Schema]:
    schema = yield from db.schema()
    if (migrate or store.self_migrating) and (schema is None or schema.version < store.version):
        yield from db.migrate()
        schema = yield from db.schema()
    if schema is None:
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
