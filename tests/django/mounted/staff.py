"""`python staff.py` makes the tables, and one member of staff with each permission and one with neither."""

import django
from django.core.management import call_command


def hire():
    from django.contrib.auth.models import Permission, User

    for name, permission in {"viewer": "view_jobs", "operator": "change_jobs", "clerk": "view_user"}.items():
        user = User.objects.create_user(name, password="secret", is_staff=True)
        user.user_permissions.add(Permission.objects.get(codename=permission))


if __name__ == "__main__":
    django.setup()
    call_command("migrate", verbosity=0)
    hire()
