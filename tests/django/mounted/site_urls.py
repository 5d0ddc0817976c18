from django.contrib import admin
from django.urls import include, path

urlpatterns = [path("admin/towline/", include("towline.django.urls")), path("admin/", admin.site.urls)]
