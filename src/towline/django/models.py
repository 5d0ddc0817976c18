"""Django hangs permissions and the admin's links on models, so the dashboard has one. It has no table."""

from __future__ import annotations

from typing import Any, Final

from django.db import models

LOOK: Final = "towline.view_jobs"
ACT: Final = "towline.change_jobs"


class _NoRows(models.Manager):  # type: ignore[misc]
    def get_queryset(self) -> Any:
        """For whatever reads every model, as `dumpdata` does."""
        return super().get_queryset().none()


class TowlineDashboard(models.Model):  # type: ignore[misc]
    id = models.IntegerField(primary_key=True)
    objects = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        verbose_name = verbose_name_plural = "dashboard"
        default_permissions = ()
        permissions = (("view_jobs", "Can view jobs"), ("change_jobs", "Can enqueue and change jobs"))


def may_look(user: Any) -> bool:
    """As in the admin, whoever may change may also view."""
    return bool(user.has_perm(LOOK) or user.has_perm(ACT))
