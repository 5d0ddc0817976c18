"""Settings for trying the gallery on your own machine."""

from pathlib import Path

BASE_DIR = Path(__file__).parent.parent

DEBUG = True
SECRET_KEY = "for-development-only"
ROOT_URLCONF = "config.urls"
INSTALLED_APPS = ["towline.django", "gallery"]
MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
MEDIA_ROOT = BASE_DIR / "media"
MEDIA_URL = "/media/"

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": BASE_DIR / "gallery.db",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}
