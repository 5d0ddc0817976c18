"""What is measured. A scenario is a function that takes a Trial and returns its metrics."""
