"""The worker: a loop that claims jobs and stores outcomes, and the services around it."""
