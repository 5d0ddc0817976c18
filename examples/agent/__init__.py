"""A support agent that streams its words to a page, uses tools and waits for approval."""
