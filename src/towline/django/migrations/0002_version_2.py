from django.db import migrations

from towline.django._schema import to_version


class Migration(migrations.Migration):  # type: ignore[misc]
    dependencies = (("towline", "0001_initial"),)
    atomic = False  # the store's own migration is atomic where the database allows it
    operations = (to_version(2),)
