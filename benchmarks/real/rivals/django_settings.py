"""The least that django-celery-beat needs."""

import os

INSTALLED_APPS = ["django_celery_beat"]
SECRET_KEY = "unused"
TIME_ZONE = "UTC"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "PORT": os.environ["BENCHMARK_POSTGRES_PORT"],
        "USER": "postgres",
        "NAME": "postgres",
        "CONN_MAX_AGE": None,  # Or beat would connect again for each task that it sends.
    }
}
