"""The whole contract, put together."""

from towline._store.sql.claims import Claims
from towline._store.sql.flow import FlowControl
from towline._store.sql.lists import Lists
from towline._store.sql.reports import Reports
from towline._store.sql.schema import Migrator


class SqlTransaction(Claims, FlowControl, Lists, Reports, Migrator):
    """The base of each SQL database's transactions."""
