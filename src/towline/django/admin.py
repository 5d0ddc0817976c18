"""The link from the admin's index to the dashboard."""

from __future__ import annotations

from typing import Any

from django.contrib import admin
from django.urls import path
from django.views.generic import RedirectView

from towline.django._mounting import DASHBOARD, address_of
from towline.django.models import TowlineDashboard, may_look


class DashboardAdmin(admin.ModelAdmin):  # type: ignore[misc]
    def get_urls(self) -> list[Any]:
        view = self.admin_site.admin_view(RedirectView.as_view(pattern_name=DASHBOARD))
        return [path("", view, name=f"towline_{self.opts.model_name}_changelist")]

    def has_module_permission(self, request: Any) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: Any, obj: object = None) -> bool:
        return address_of(DASHBOARD) is not None and may_look(request.user)

    def get_model_perms(self, request: Any) -> dict[str, bool]:
        return {"view": self.has_view_permission(request)}


admin.site.register(TowlineDashboard, DashboardAdmin)
