"""What a store keeps: a job's row, its states and transitions, its events, and the views that users get. No I/O."""
