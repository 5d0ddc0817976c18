"""Towline's benchmark. Run it with scripts/bench."""
