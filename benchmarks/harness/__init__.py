"""Environments, servers, processes and results: all that is common to every measurement."""
