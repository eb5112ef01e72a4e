"""The subcommands. Each imports what it needs, so that `status` never loads the server."""

import io
import json
import os
import sys
from pathlib import Path
from typing import Any

import click

from augd_protocol import streams
from augd_protocol.errors import AugdError, DeviceError
from augd_server.settings import Settings, server_options

from .nnunet import nnunet
from .preview import preview
from .status import describe

_TRY_AGAIN = 75  # EX_TEMPFAIL


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AugdError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="augd")
def main() -> None:
    """An augmentation server for images and volumes."""
    # Redirected on Windows, it has a code page that cannot spell every path.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@server_options(access=True)
def serve(**options: Any) -> None:
    """Run a server in the foreground until `augd stop`, Ctrl-C or SIGTERM."""
    from augd_server import lifecycle
    from augd_server.net.tcp import AddressNotUp

    streams.fill_closed()
    settings = Settings.from_options(**options)
    try:
        lifecycle.serve(settings)
    except (DeviceError, AddressNotUp) as error:
        # The unit gives up on status 1. But a GPU or an address may only be late, as at boot or after a fault.
        is_unit = os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
        if isinstance(error, DeviceError) and (not is_unit or settings.device.isdecimal()):
            raise
        click.ClickException(str(error)).show()
        raise SystemExit(_TRY_AGAIN) from None


_server_option = click.option(
    "--server", metavar="ADDRESS", envvar="AUGD_SERVER", show_envvar=True, help="By default, your daemon."
)


@main.command()
@_server_option
@click.option("--json", "as_json", is_flag=True, envvar="AUGD_JSON", show_envvar=True, help="Print JSON.")
@click.option(
    "--timeout",
    type=float,
    default=5.0,
    envvar="AUGD_TIMEOUT",
    show_envvar=True,
    help="Seconds to wait for an answer.",
)
def status(server: str | None, as_json: bool, timeout: float) -> None:
    """Show what a server is doing. Exits 0 if it answers."""
    import augd

    report = augd.status(server, timeout=timeout)
    click.echo(json.dumps(report, indent=2) if as_json else describe(report))


@main.command()
@_server_option
@click.option(
    "--timeout",
    type=float,
    default=60.0,
    envvar="AUGD_TIMEOUT",
    show_envvar=True,
    help="Seconds to wait for it to end.",
)
def stop(server: str | None, timeout: float) -> None:
    """Stop a server of your own, once it has finished accepted work."""
    from augd._transport import control
    from augd._transport.discovery import check_server

    click.echo(f"Stopped the server at {control.stop(check_server(server), timeout)}")


@main.command()
def doctor() -> None:
    """Run every kernel on every device, and say how to fix what fails."""
    from augd_server.doctor import examine

    raise SystemExit(0 if examine(click.echo) else 1)


@main.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--client",
    "clients",
    metavar="NAME",
    multiple=True,
    default=["client"],
    envvar="AUGD_CLIENT",
    show_envvar=True,
    help="A client to make keys for and allow; may be repeated, now or later.",
)
def keygen(folder: Path, clients: tuple[str, ...]) -> None:
    """Make keys for serving over TCP."""
    from augd_server.net.keys import generate

    generate(folder, clients)
    click.echo(f"For the server, as --keys: {folder / 'server'}")
    for name in clients:
        click.echo(f"For a client, as AUGD_CLIENT_KEYS: {folder / name}")


main.add_command(nnunet)
main.add_command(preview)
