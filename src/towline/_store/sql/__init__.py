"""The store contract in portable SQL, one file for each of its protocols. A database overrides what it does better.

Queries are templates, which `store.py` explains and fills in.
"""
