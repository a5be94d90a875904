"""A Prefect server for one command, on the socket that it is handed.

Prefect's own temporary server shares a database that two first runs race to migrate, and outlives a killed
parent. This one has a database to itself, and ends when its standard input closes.
"""

import asyncio
import gc
import os
import shutil
import socket
import sys
import tempfile
import threading


def main() -> None:
    home = tempfile.mkdtemp(prefix="fairgate-prefect-")
    threading.Thread(target=_end_with_parent, args=[home], daemon=True).start()
    os.environ.update(
        PREFECT_HOME=home,
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{home}/prefect.db",
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START="false",
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        PREFECT_SERVER_UI_ENABLED="false",
    )
    try:
        asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _end_with_parent(home: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


async def _serve(listener: socket.socket) -> None:
    # Starting makes millions of lasting objects, which the collector would walk again and again.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    # The tables are made as they now are: replaying Prefect's migrations would double the start-up time.
    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in (index for index in table.indexes if index.unique):
                await connection.execute(CreateIndex(index, if_not_exists=True))
    app = create_app(ephemeral=True, webserver_only=True)
    gc.freeze()
    gc.enable()
    await uvicorn.Server(uvicorn.Config(app, log_level="error")).serve([listener])


if __name__ == "__main__":
    main()
