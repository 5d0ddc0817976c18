"""Version 2 of Towline's tables."""

from alembic import op

import towline.alembic

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    towline.alembic.upgrade(op, 2)
