"""What jobs are and how they change. Nothing here does I/O."""
