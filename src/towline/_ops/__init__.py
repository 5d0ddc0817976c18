"""The queue's operations, each written once for every store and for sync and async callers alike."""
