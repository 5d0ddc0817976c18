"""A shop on FastAPI and SQLAlchemy. The README tells how to run it."""
