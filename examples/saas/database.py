"""The service's tables. Its jobs, overrides and schedules live in the same database, and commit with them."""

import os
from datetime import date

from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

import towline

URL = os.environ.get("SAAS_DATABASE", "sqlite:///saas.db")

client = towline.Client(URL)
Session = sessionmaker(expire_on_commit=False)  # bound to an engine as the application starts


class Base(DeclarativeBase):
    pass


class Tenant(Base):
    __tablename__ = "saas_tenants"

    id: Mapped[int] = mapped_column(primary_key=True)
    plan: Mapped[str]
    zone: Mapped[str]


class Document(Base):
    __tablename__ = "saas_documents"

    id: Mapped[int] = mapped_column(primary_key=True)
    tenant_id: Mapped[int] = mapped_column(ForeignKey(Tenant.id), index=True)
    text: Mapped[str]
    summary: Mapped[str | None]
    digested_on: Mapped[date | None]
