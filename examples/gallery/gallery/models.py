from django.db import models


class Album(models.Model):
    title = models.CharField(max_length=200)
    job_id = models.BigIntegerField(null=True)
    cover = models.FileField(upload_to="covers", blank=True)
    published = models.BooleanField(default=False)


class Photo(models.Model):
    album = models.ForeignKey(Album, models.CASCADE, related_name="photos")
    original = models.FileField(upload_to="originals")
    thumbnail = models.FileField(upload_to="thumbnails", blank=True)
