"""The shop's tables. Its jobs live in the same database, which is what lets them commit together."""

import os

from sqlalchemy import ForeignKey
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.types import BigInteger, String

import towline
from towline.otel import Telemetry

URL = os.environ.get("SHOP_DATABASE", "sqlite+aiosqlite:///shop.db")

telemetry = Telemetry()  # records nothing until OpenTelemetry is set up, as traced.py does
client = towline.AsyncClient(URL, listeners=[telemetry], meta=telemetry.meta)
Session = async_sessionmaker(expire_on_commit=False)  # bound to an engine as the application starts


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "shop_orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str] = mapped_column(String(100))
    cents: Mapped[int]
    status: Mapped[str] = mapped_column(String(30), default="placed")
    job_id: Mapped[int | None] = mapped_column(BigInteger)


class Payment(Base):
    __tablename__ = "shop_payments"

    order_id: Mapped[int] = mapped_column(ForeignKey(Order.id), primary_key=True)
    reference: Mapped[str] = mapped_column(String(100))
