from django.db import migrations, models

from towline.django._schema import to_version


class Migration(migrations.Migration):  # type: ignore[misc]
    dependencies = (("towline", "0001_initial"),)
    atomic = False  # the store's own migration is atomic where the database allows it
    operations = (
        to_version(2),
        migrations.CreateModel(
            name="TowlineDashboard",
            fields=[("id", models.IntegerField(primary_key=True, serialize=False))],
            options={
                "managed": False,
                "base_manager_name": "objects",
                "verbose_name": "dashboard",
                "verbose_name_plural": "dashboard",
                "default_permissions": (),
                "permissions": (("view_jobs", "Can view jobs"), ("change_jobs", "Can enqueue and change jobs")),
            },
        ),
    )
