"""A service that summarises its tenants' documents. The README tells how to run it."""
