"""CURVE keys for TCP: making them, and admitting only the clients that are listed."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator

from augd_protocol.errors import InvalidInput

_DOMAIN = "augd"


def generate(folder: Path, clients: Sequence[str]) -> None:
    """Makes `folder`/server if it is missing, and a folder for each new client. Nothing is overwritten."""
    for name in clients:
        if name == "server" or not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise InvalidInput(
                f"{name!r} cannot name a client: use letters, digits, '.', '_' and '-', and not 'server'"
            )
        if (folder / name).exists() or clients.count(name) > 1:
            raise InvalidInput(f"{str(folder / name)!r} already exists: name a new client with --client NAME")
    server = folder / "server"
    previous = os.umask(0o077)
    try:
        (server / "allowed").mkdir(parents=True, exist_ok=True)
        if not (server / "server.key_secret").exists():
            zmq.auth.create_certificates(server, "server")
        for name in clients:
            (folder / name).mkdir()
            public, _ = zmq.auth.create_certificates(folder / name, "client")
            shutil.copyfile(public, server / "allowed" / f"{name}.key")
            shutil.copyfile(server / "server.key", folder / name / "server.key")
    except OSError as error:
        raise InvalidInput(f"cannot write keys: {error}") from None
    finally:
        os.umask(previous)


class ServerKeys:
    def __init__(self, folder: Path) -> None:
        try:
            self._public, secret = zmq.auth.load_certificate(folder / "server.key_secret")
            # pyzmq's own listing reads the folder's path as a pattern, in which `run[1]` means `run1`.
            files = [file for file in (folder / "allowed").iterdir() if re.fullmatch(r"[^.].*\.key", file.name)]
            self._allowed = {zmq.auth.load_certificate(file)[0] for file in files}
        except (OSError, ValueError) as error:
            raise InvalidInput(
                f"cannot read keys ({error}): give --keys the `server` folder from `augd keygen`"
            ) from None
        if secret is None or not self._allowed:
            raise InvalidInput(f"{str(folder)!r} needs a secret key and an allowed client: run `augd keygen`")
        self._secret = secret

    def callback(self, domain: str, key: bytes) -> bool:
        """Whether to admit a client. The authenticator calls this, by this name."""
        return key in self._allowed

    def protect(self, router: "zmq.Socket[bytes]") -> ThreadAuthenticator:
        """Applies to addresses bound from now on. CURVE alone would admit anyone who knows our public key."""
        authenticator = ThreadAuthenticator(router.context)
        authenticator.start()
        authenticator.configure_curve_callback(_DOMAIN, self)
        router.set(zmq.CURVE_SERVER, 1)
        router.set(zmq.CURVE_PUBLICKEY, self._public)
        router.set(zmq.CURVE_SECRETKEY, self._secret)
        router.set(zmq.ZAP_DOMAIN, _DOMAIN.encode())
        return authenticator
