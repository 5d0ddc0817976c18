"""Summaries, within each tenant's plan and the vendor's quotas, and the nightly digest."""

from sqlalchemy import select, update

import towline
from towline import Call, Context, Limit, Rate

from .database import Document, Session
from .partners import mailer, vendor

#: For each plan, its count for each of a tenant's rules.
PLANS = {"free": {"at-once": 1, "hourly": 5}, "pro": {"at-once": 4, "hourly": 500}}
SUMMARY_TOKENS = 1_000

at_once = Limit(PLANS["free"]["at-once"], per="tenant_id", group="at-once")
hourly = Rate(PLANS["free"]["hourly"], seconds=3600, per="tenant_id", group="hourly")
# All tenants share the vendor's quotas.
requests = Rate(20, seconds=60, group="vendor-requests")
tokens = Rate(40_000, seconds=60, group="vendor-tokens", cost="estimate")

tasks = towline.Registry("saas", strict=True)


def summary_of(document: Document) -> Call[None]:
    return summarise.bind(document.tenant_id, document.id, estimate=len(document.text) // 2 + SUMMARY_TOKENS)


@tasks.task(limit=at_once, rate=[hourly, requests, tokens], fair_by="tenant_id")
def summarise(ctx: Context, tenant_id: int, document_id: int, estimate: int) -> None:
    with ctx.prepare(Session) as db:
        text = db.get_one(Document, document_id).text
    reply = vendor.summarise(text, max_tokens=SUMMARY_TOKENS)  # no transaction is open
    ctx.spent(tokens, reply.tokens)
    if reply.status == 429:
        ctx.spent(hourly, 0)  # the tenant got nothing for this start
        raise towline.Throttled(reply.retry_after, rate=requests)  # every worker holds back, for every tenant
    ctx.begin(Session).get_one(Document, document_id).summary = reply.summary


@tasks.task
def digest(ctx: Context, tenant_id: int) -> int:
    assert ctx.tick
    day = ctx.tick.date()  # in the tenant's zone
    ready = Document.tenant_id == tenant_id, Document.summary.is_not(None)
    with ctx.prepare(Session) as db:
        tonight = select(Document).where(*ready, Document.digested_on == day).order_by(Document.id)
        if not db.scalar(tonight):  # a retry sends what the first attempt chose
            db.execute(update(Document).where(*ready, Document.digested_on.is_(None)).values(digested_on=day))
        documents = db.scalars(tonight)
        lines = [document.summary or "" for document in documents]
    if lines:
        mailer.send(tenant_id, day, lines, ctx.idempotency_key)
    return len(lines)
