"""Alembic's environment. Only `include_name` is there for Towline."""

import asyncio
from typing import Any

from alembic import context
from sqlalchemy.ext.asyncio import create_async_engine

from examples.shop.database import URL, Base
from towline.alembic import include_name

url = context.config.get_main_option("sqlalchemy.url", URL)


def migrate(**options: Any) -> None:
    context.configure(target_metadata=Base.metadata, include_name=include_name, **options)
    with context.begin_transaction():
        context.run_migrations()


async def migrate_online() -> None:
    engine = create_async_engine(url)
    async with engine.connect() as connection:
        await connection.run_sync(lambda connection: migrate(connection=connection))
    await engine.dispose()


if context.is_offline_mode():
    migrate(url=url)
else:
    asyncio.run(migrate_online())
