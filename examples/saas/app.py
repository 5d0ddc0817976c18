"""The HTTP side, with the worker in its lifespan."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Literal

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy import create_engine, orm, select

import towline

from . import jobs
from .database import URL, Base, Document, Session, Tenant, client


@contextmanager
def database(url: str) -> Iterator[None]:
    engine = create_engine(url)
    try:
        Base.metadata.create_all(engine)
        Session.configure(bind=engine)
        yield
    finally:
        engine.dispose()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    with database(URL), client:
        async with towline.Worker(client, jobs.tasks):
            yield


app = FastAPI(title="Summaries", lifespan=lifespan)


class Account(BaseModel):
    plan: Literal["free", "pro"] = "free"
    zone: str = Field(default="UTC", max_length=100)


class NewDocument(BaseModel):
    text: str = Field(min_length=1, max_length=50_000)  # so that its estimate fits the vendor's quota


class DocumentView(BaseModel, from_attributes=True):
    id: int
    summary: str | None


@app.post("/tenants", status_code=201)
def sign_up(account: Account) -> dict[str, int]:
    with Session.begin() as db:
        tenant = Tenant(plan=account.plan, zone=account.zone)
        db.add(tenant)
        db.flush()
        apply_account(db, tenant)
    return {"id": tenant.id}


@app.put("/tenants/{tenant_id}", status_code=204)
def change(tenant_id: int, account: Account) -> None:
    with Session.begin() as db:
        tenant = find(db, tenant_id)
        tenant.plan, tenant.zone = account.plan, account.zone
        db.flush()  # locks the row, so that two changes at once take turns
        apply_account(db, tenant)


def apply_account(db: orm.Session, tenant: Tenant) -> None:
    """The tenant's row, its limits and its schedule change together or not at all."""
    for rule, count in jobs.PLANS[tenant.plan].items():
        client.override(rule, count, value=tenant.id, tx=db)
    try:
        # With `spread`, the tenants of one zone do not all reach the mail service in the same second.
        call = jobs.digest.bind(tenant.id)
        client.schedule(f"digest:{tenant.id}", call, cron="0 2 * * *", tz=tenant.zone, spread=1800, tx=db)
    except towline.ConfigError as error:
        raise HTTPException(422, str(error)) from None


@app.post("/tenants/{tenant_id}/documents", status_code=201)
def upload(tenant_id: int, new: NewDocument) -> DocumentView:
    with Session.begin() as db:
        document = Document(tenant_id=find(db, tenant_id).id, text=new.text)
        db.add(document)
        db.flush()
        client.enqueue(jobs.summary_of(document), tx=db)
    return DocumentView.model_validate(document)


@app.get("/tenants/{tenant_id}/documents")
def documents(tenant_id: int) -> list[DocumentView]:
    with Session() as db:
        found = db.scalars(select(Document).filter_by(tenant_id=find(db, tenant_id).id).order_by(Document.id))
        return [DocumentView.model_validate(document) for document in found]


def find(db: orm.Session, tenant_id: int) -> Tenant:
    if tenant := db.get(Tenant, tenant_id):
        return tenant
    raise HTTPException(404, "there is no such tenant")
