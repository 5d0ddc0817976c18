"""A module that sets Django up itself, for the plain `towline` command."""

import django

django.setup()

from shop.jobs import tasks  # noqa: E402, F401
