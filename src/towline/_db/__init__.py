"""Connections, whatever the database: our pools, callers' transactions, handlers' transactions."""
