"""What the store does for durable functions: their checkpoints, their messages, and parking them.

All of it is in the job's journal and its `extra`. Only the holder of the claim's token writes a checkpoint or takes a
message, and anyone may add a message, under the job's lock. Parking takes that lock too, so no wake-up is lost.
"""
