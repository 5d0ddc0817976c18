"""Ceilings: the least a queue can do on each driver, with no retries, heartbeats or hooks."""
