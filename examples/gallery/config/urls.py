from django.conf import settings
from django.conf.urls.static import static
from django.urls import path
from gallery import views

urlpatterns = [
    path("", views.albums, name="albums"),
    path("albums/<int:album_id>/", views.album, name="album"),
    *static(settings.MEDIA_URL, document_root=settings.MEDIA_ROOT),
]
