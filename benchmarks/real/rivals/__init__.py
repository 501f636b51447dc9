"""tablecron beside Celery, Procrastinate and django-celery-beat. The apps run in the rivals' environment."""
