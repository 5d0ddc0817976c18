from django.db import transaction
from django.shortcuts import get_object_or_404, redirect, render

from gallery.jobs import process_album
from gallery.models import Album
from towline.django import client


def albums(request):
    if request.method != "POST":
        return render(request, "gallery/albums.html", {"albums": Album.objects.order_by("-id")})
    with transaction.atomic():  # the album, its photos and its job: all of them or none
        album = Album.objects.create(title=request.POST.get("title", "")[:200] or "Untitled")
        for file in request.FILES.getlist("photos"):
            album.photos.create(original=file)
        album.job_id = client.enqueue(process_album.bind(album.id)).id
        album.save()
    return redirect("album", album.id)


def album(request, album_id):
    album = get_object_or_404(Album, id=album_id)
    job = None if album.published else client.get(album.job_id)
    return render(request, "gallery/album.html", {"album": album, "job": job})
