"""Real servers, processes and broken networks for the tests. Nothing here imports Towline."""
