"""The private server, which a client starts with `python -m augd_server.private`.

It writes one line of JSON to the pipe `--report` once it is listening or has failed.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import click

from augd_protocol.errors import AugdError

from . import system
from .lifecycle import Private, serve
from .settings import Settings, server_options


def _report(number: int, **outcome: object) -> None:
    with (
        contextlib.suppress(OSError),
        open(system.inherited_pipe(number), "w") as pipe,
    ):  # the starter may have been killed
        print(json.dumps(outcome), file=pipe)


def _clear_away(address: str, log: Path, start_lock: Path) -> None:
    """Removes the program's files, unless a successor that uses them is starting or has started."""
    import filelock  # the server's start should not wait for it

    with contextlib.suppress(OSError):
        with filelock.FileLock(start_lock, blocking=False):
            if os.path.lexists(address.removeprefix("ipc://")):
                return
            log.unlink(missing_ok=True)
            with contextlib.suppress(PermissionError):
                start_lock.unlink()
                return
        start_lock.unlink()  # Windows deletes it only while nobody has it open


@click.command()
@click.option("--address", required=True)
@click.option("--owner", type=int, required=True)
@click.option("--report", type=int, required=True)
@click.option("--log", type=click.Path(path_type=Path), required=True)
@click.option("--start-lock", type=click.Path(path_type=Path), required=True)
@click.option("--rank", type=click.IntRange(0), required=True)
@click.option("--ranks", type=click.IntRange(1), required=True)
@server_options(access=False)
def main(
    address: str, owner: int, report: int, log: Path, start_lock: Path, rank: int, ranks: int, **options: Any
) -> None:
    # The worker that started us may be pinned to one core.
    system.use_the_cores_of(owner)

    def on_ready(device: str, only_cpu: bool) -> None:
        _report(report, outcome="ready", device=device, only_cpu=only_cpu)

    try:
        serve(Settings.from_options(bind=(address,), **options), Private(owner, rank, ranks, on_ready))
    except system.AddressInUse:
        _report(report, outcome="taken")
    except AugdError as error:
        _report(report, outcome="failed", error=type(error).__name__, message=str(error))
    else:
        _clear_away(address, log, start_lock)


if __name__ == "__main__":
    main()
