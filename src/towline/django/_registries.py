"""The project's registries as a module's globals, which is how the `worker` and `check` commands take them.

A worker's child processes import this before anything else of the project's.
"""

import django
from django.apps import apps

from towline.django._discovery import registries

if not apps.ready:
    django.setup()

globals().update({f"registry_{number}": each for number, each in enumerate(registries())})
