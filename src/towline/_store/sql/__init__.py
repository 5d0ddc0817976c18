"""The SQL that SQLite, PostgreSQL and MySQL share."""
