from io import BytesIO
from tempfile import TemporaryDirectory

from django.core.files.uploadedfile import SimpleUploadedFile
from PIL import Image

from gallery.jobs import SIDE, make_thumbnail
from gallery.models import Album
from towline.django import TestCase


def photo(colour):
    Image.new("RGB", (900, 600), colour).save(data := BytesIO(), "PNG")
    return SimpleUploadedFile(f"{colour}.png", data.getvalue())


class GalleryTests(TestCase):
    def setUp(self):
        self.enterContext(self.settings(MEDIA_ROOT=self.enterContext(TemporaryDirectory())))

    def upload(self, *photos):
        return self.client.post("/", {"title": "Summer", "photos": photos}).url

    def test_an_upload_gets_thumbnails_and_a_cover(self):
        page = self.upload(photo("black"), photo("red"), photo("blue"))
        self.assertContains(self.client.get(page), "is pending")

        self.towline.drain()

        album = Album.objects.get()
        self.assertTrue(album.published)
        self.assertEqual(self.towline.client.get(album.job_id).output, 3)
        self.assertContains(self.client.get(page), "<img", count=3)
        with Image.open(album.cover.path) as cover:
            self.assertEqual(cover.getpixel((SIDE // 2, SIDE // 2)), (0, 0, 0))

    def test_a_file_that_is_no_image_does_not_hold_up_the_album(self):
        page = self.upload(photo("red"), SimpleUploadedFile("notes.txt", b"milk, eggs"))

        self.towline.drain(raise_errors=False)

        self.assertEqual([job.state for job in self.towline.enqueued(make_thumbnail)], ["completed", "dead"])
        self.assertContains(self.client.get(page), "notes.txt could not be read")

    def test_progress_shows_while_a_thumbnail_waits_for_its_retry(self):
        page = self.upload(photo("red"), photo("blue"))
        original = Album.objects.get().photos.last().original
        original.storage.delete(original.name)

        self.towline.drain(raise_errors=False)
        self.assertContains(self.client.get(page), "1 of 2 photos")

        original.storage.save(original.name, photo("blue"))
        self.towline.advance(10)
        self.towline.drain()
        self.assertContains(self.client.get(page), "<img", count=2)
