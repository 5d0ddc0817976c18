"""Serve the page and, unless MODEL_URL names a real one, the local model. The worker is a command of its own."""

import os

import uvicorn

import towline

from . import local_model
from .app import create_app

app = create_app(towline.AsyncClient(os.environ.get("TOWLINE_URL", "sqlite:///agent.db")))
if "MODEL_URL" not in os.environ:
    app.mount("/model", local_model.app)
# A page holds its connection open, so a server that waited for every connection would never stop.
uvicorn.run(app, port=int(os.environ.get("PORT", "8000")), timeout_graceful_shutdown=1)
