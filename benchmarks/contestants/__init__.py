"""One adapter per queue, each run in its own process and environment. See protocol.py."""
