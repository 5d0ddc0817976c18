"""The worker. Data goes one way: `dispatcher` claims jobs, `slots` runs attempts, `outbox` stores their results."""
