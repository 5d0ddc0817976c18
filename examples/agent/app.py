"""The HTTP side: the page, its live output, and the colleague's decision."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

import towline
from towline.web import create_live_app, job_token

from . import jobs


class Question(BaseModel):
    text: str = Field(min_length=1, max_length=2_000)


def create_app(client: towline.AsyncClient) -> FastAPI:
    secret = os.environ.get("SECRET_KEY") or secrets.token_hex(32)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with client:
            await client.migrate()
            yield

    app = FastAPI(title="Support", lifespan=lifespan)
    app.mount("/live", create_live_app(client, secret=secret))

    @app.get("/")
    async def page() -> FileResponse:
        return FileResponse(Path(__file__).with_name("page.html"))

    @app.post("/chats", status_code=201)
    async def ask(question: Question) -> dict[str, int]:
        return {"id": (await client.enqueue(jobs.agent.bind(question.text))).id}

    @app.get("/chats/{id}/token")
    async def token(id: int) -> str:
        # A real application checks here that this chat is the visitor's.
        return job_token(id, secret=secret, topics=[jobs.words, jobs.requests])

    @app.post("/chats/{id}/decision", status_code=204)
    async def decide(id: int, decision: jobs.Decision) -> None:
        try:
            await client.send(id, jobs.decisions, decision, key=decision.call_id)  # a second click changes nothing
        except (towline.JobFinished, towline.JobNotFound):
            raise HTTPException(409, "this chat is over") from None

    return app
