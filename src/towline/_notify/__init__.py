"""Wake-ups: how a worker hears of work sooner than it would by polling."""
