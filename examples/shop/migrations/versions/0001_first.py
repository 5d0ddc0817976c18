"""The shop's tables, and Towline's."""

import sqlalchemy as sa
from alembic import op

import towline.alembic

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "shop_orders",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("item", sa.String(100), nullable=False),
        sa.Column("cents", sa.Integer, nullable=False),
        sa.Column("status", sa.String(30), nullable=False),
        sa.Column("job_id", sa.BigInteger),
    )
    op.create_table(
        "shop_payments",
        sa.Column("order_id", sa.Integer, sa.ForeignKey("shop_orders.id"), primary_key=True),
        sa.Column("reference", sa.String(100), nullable=False),
    )
    towline.alembic.upgrade(op, 1)
