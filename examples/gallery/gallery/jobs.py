"""One job for each album: it fans out a thumbnail for each photo, and fans in to make the cover."""

from io import BytesIO

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from PIL import Image, ImageOps

import towline
from gallery.models import Album, Photo
from towline.django import atomic

tasks = towline.Registry("gallery", strict=True)

SIDE = 240


@tasks.task
def process_album(album_id: int) -> towline.Call[int]:
    photos = Photo.objects.filter(album_id=album_id).order_by("id").values_list("id", flat=True)
    # With "run", one bad file does not keep the album from being published.
    return publish.bind(album_id).after(*map(make_thumbnail.bind, photos), on_failure="run")


@tasks.task(retry=towline.Retry(max_attempts=3), timeout=60)
def make_thumbnail(ctx: towline.Context, photo_id: int) -> str:
    photo = Photo.objects.get(id=photo_id)
    with photo.original.open() as file:
        try:
            small = ImageOps.fit(ImageOps.exif_transpose(Image.open(file)).convert("RGB"), (SIDE, SIDE))
        except Image.UnidentifiedImageError:
            raise towline.Fatal(f"{photo.original.name} is not an image") from None
    name = save(small, f"thumbnails/{photo_id}.jpg")

    ctx.begin(atomic)  # after the slow part, so that the transaction is short
    Photo.objects.filter(id=photo_id).update(thumbnail=name)
    return name


@tasks.task
def publish(ctx: towline.Context, album_id: int) -> int:
    thumbnails = ctx.outputs(make_thumbnail)
    cover = Image.new("RGB", (2 * SIDE, 2 * SIDE), "white")
    for place, name in enumerate(thumbnails[:4]):
        with default_storage.open(name) as file:
            cover.paste(Image.open(file), (place % 2 * SIDE, place // 2 * SIDE))
    name = save(cover, f"covers/{album_id}.jpg")

    ctx.begin(atomic)
    Album.objects.filter(id=album_id).update(cover=name, published=True)
    return len(thumbnails)


def save(image: Image.Image, name: str) -> str:
    """A file is not part of the transaction, so a second attempt replaces the first one's."""
    image.save(data := BytesIO(), "JPEG")
    default_storage.delete(name)
    return default_storage.save(name, ContentFile(data.getvalue()))
