"""The last release, as `make` unpacks it from the repository's history, on the OpenCL runtime that `make` installs."""

from tests.support.servers import ROOT, Server

FOLDER = ROOT / ".release"


def client():
    """Variables under which `augd` is the release."""
    assert FOLDER.is_dir(), "run `make .release/.unpacked`"
    return {
        "PYTHONPATH": ":".join([*(str(FOLDER / name) for name in ("client", "protocol", "server", "cli")), str(ROOT)])
    }


def server(*flags):
    return Server(*flags, **client(), OCL_ICD_VENDORS=str(ROOT / ".venv-opencl/etc/OpenCL/vendors"))
