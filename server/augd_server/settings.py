"""The server's settings, and the flags and AUGD_ variables that set them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from augd_protocol.addresses import check_address
from augd_protocol.errors import InvalidInput
from augd_protocol.limits import Limits, format_size


@dataclass(frozen=True)
class Settings:
    bind: tuple[str, ...]
    device: str
    profile: str
    limits: Limits
    log_level: str
    group: str | None = None
    keys: Path | None = None
    metrics: tuple[str, int] | None = None
    threads: int | None = None
    memory: int | None = None  # as it was given, if it was

    @classmethod
    def from_options(cls, **options: Any) -> "Settings":
        given = {name: value for name in Limits.__struct_fields__ if (value := options.pop(name)) is not None}
        return cls(limits=Limits(**given), memory=given.get("memory"), **options)


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.strip().lower(), re.ASCII)
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not 1024 <= size < 2**60:
        raise InvalidInput(f"{text!r} is not a size of 1K or more: write it like 512M or 4G")
    return size


def _parse_device(text: str) -> str:
    if not re.fullmatch(r"auto|gpu|cpu|\d{1,4}", text.strip().lower(), re.ASCII):
        raise InvalidInput(f"{text!r} is not auto, gpu, cpu, or an index from `augd doctor`")
    return text.strip().lower()


def _parse_metrics(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise InvalidInput(f"{text!r} is not PORT or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


class _Address(click.types.StringParamType):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return check_address(value)
        except InvalidInput as error:
            self.fail(str(error), param, ctx)

    def split_envvar_value(self, rv: str) -> list[str]:
        """Only before an address, since a path may have spaces."""
        return re.split(r"\s+(?=\w+://)", rv.strip()) if rv.strip() else []


def _option(name: str, explanation: str, **details: Any) -> Callable[[Any], Any]:
    variable = "AUGD_" + name.upper().replace("-", "_")
    return click.option(f"--{name}", envvar=variable, show_envvar=True, show_default=True, help=explanation, **details)


def _size_limit(name: str, explanation: str) -> Callable[[Any], Any]:
    default = format_size(getattr(Limits(), name.replace("-", "_")))
    return _option(name, explanation, type=parse_size, metavar="SIZE", default=default)


def _count_limit(name: str, explanation: str, least: int = 1) -> Callable[[Any], Any]:
    default = getattr(Limits(), name.replace("-", "_"))
    return _option(name, explanation, type=click.IntRange(least, 2**31), metavar="N", default=default)


def _one_of(*names: str) -> dict[str, Any]:
    return {"type": click.Choice(names, case_sensitive=False), "default": names[0]}


_ACCESS = [
    _option(
        "bind",
        "ipc://PATH or tcp://HOST:PORT; may be repeated. By default, your own socket.",
        type=_Address(),
        metavar="ADDRESS",
        multiple=True,
    ),
    _option("group", "Let this group use the Unix sockets too.", metavar="GROUP"),
    _option(
        "keys",
        "The `server` folder from `augd keygen`, for TCP.",
        type=click.Path(path_type=Path),
        metavar="DIR",
    ),
    _option("metrics", "Serve Prometheus metrics here.", type=_parse_metrics, metavar="[HOST:]PORT"),
]
_OPERATION = [
    _option("device", "The device to compute on.", type=_parse_device, metavar="auto|gpu|cpu|INDEX", default="auto"),
    _option("threads", "Threads on the CPU device. By default, one a core.", type=click.IntRange(1, 4096), metavar="N"),
    _option("profile", "Force a launch profile.", **_one_of("auto", "cpu", "gpu")),
    _option(
        "memory",
        "The most device memory to hold. By default, 512 MB or 5% of a GPU, and up to 4 GiB on the CPU.",
        type=parse_size,
        metavar="SIZE",
    ),
    _size_limit("max-request", "The most input in one request."),
    _size_limit("max-output", "The most output from one request."),
    _size_limit("max-header", "The largest request header."),
    _count_limit("max-nesting", "The deepest request header.", least=10),
    _count_limit("max-stages", "The most stages in one request."),
    _size_limit("max-queued", "The most that accepted requests may hold; later ones wait."),
    _count_limit("max-connections", "The most clients at once."),
    _option("log-level", "What to log.", **_one_of("info", "debug", "warning", "error")),
]


def server_options(*, access: bool) -> Callable[[Any], Any]:
    """Adds the flags to a command. A private server takes none of those that say who may connect."""

    def decorate(command: Any) -> Any:
        for option in reversed(_ACCESS + _OPERATION if access else _OPERATION):
            command = option(command)
        return command

    return decorate
