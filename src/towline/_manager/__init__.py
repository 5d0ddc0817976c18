"""Worker processes as a fleet: starting, scaling, recycling and watching them."""
