"""The client: its operations once, and a blocking and an awaiting face for them."""
