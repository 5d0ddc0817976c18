"""`towline serve`."""

from __future__ import annotations

import socket
from contextlib import suppress
from ipaddress import ip_address

import click

from towline._cli import options
from towline._cli.config import Settings
from towline._common.defaults import LOCAL_HOSTS
from towline._common.errors import ConfigError
from towline._db.extras import require
from towline.web import create_app


@click.command()
@options.pass_settings("host", "port", "read_only")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Answer to this name, as behind a proxy.")
def serve(settings: Settings, hosts: tuple[str, ...]) -> None:
    """Serve the dashboard and the HTTP API.

    To listen on an address that other machines can reach, set TOWLINE_TOKEN.
    """
    uvicorn = require("uvicorn", "web")
    host, port, token = settings["host"].strip("[]"), settings["port"], settings["token"]
    if token is None and not _is_loopback(host):
        raise ConfigError(
            f"anyone who can reach {host} could read and change every job; "
            "set TOWLINE_TOKEN to a secret, such as the output of `openssl rand -hex 32`"
        )
    name = f"[{host}]" if ":" in host else host
    client = options.client(settings)
    address = client._core.backend.address  # a bad URL is refused now, but a store that is down may come back
    app = create_app(
        client,
        token=token,
        unprotected=token is None,
        read_only=bool(settings["read_only"]),
        hosts=None if token and not hosts else (*LOCAL_HOSTS, name, *hosts),
    )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {name}:{port} ({error.strerror}); choose another --host or --port"
        ) from None
    # Accepted connections inherit this. Without it an answer's body waits for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(app, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=3)
    with listener, suppress(KeyboardInterrupt):
        click.echo(f"Serving {address} at http://{name}:{listener.getsockname()[1]}", err=True)
        uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
