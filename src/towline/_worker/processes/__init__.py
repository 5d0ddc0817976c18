"""Child processes: their executor, starting one, what it is told and tells, and its side of running an attempt."""
