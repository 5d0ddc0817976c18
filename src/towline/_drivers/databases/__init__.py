"""One driver for each SQL database: its URL's options, how to connect, and what its errors mean."""
