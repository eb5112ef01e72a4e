"""Compiles kernels on first use. Shapes and dtypes are data, so a server builds these programs and no more."""

import logging
import threading
import time
from importlib import resources

from .opencl import Device, Kernel
from .profiles import Profile

log = logging.getLogger(__name__)

# The kernels of each program, and the files that it takes after lanes.cl and arrays.cl.
_PROGRAMS: dict[tuple[str, ...], tuple[str, ...]] = {
    ("probe",): ("probe",),
    ("warp",): ("sampling", "spline", "warp", "warp_{profile}"),
    ("chained_warp",): ("sampling", "spline", "chain", "warp", "warp_{profile}"),
    ("positions", "turn"): ("sampling", "spline", "chain", "turn"),
    ("pointwise", "relabel"): ("sampling", "random", "pointwise"),
    ("filter", "coarsen"): ("sampling", "filters"),
    ("measure", "merge"): ("statistics",),
}

EVERY_PROGRAM = [names[0] for names in _PROGRAMS]


class Kernels:
    def __init__(self, device: Device, profile: Profile) -> None:
        self._device = device
        self._profile = profile
        self._compiled: dict[str, Kernel] = {}
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._compiled:
            with self._lock:
                if name not in self._compiled:
                    self._compile(next(names for names in _PROGRAMS if name in names))
        return self._compiled[name]

    def _compile(self, names: tuple[str, ...]) -> None:
        began = time.perf_counter()
        folder = resources.files("augd_server") / "kernels"
        files = [f"{stem.format(profile=self._profile.name)}.cl" for stem in ("lanes", "arrays", *_PROGRAMS[names])]
        source = "".join(f'#line 1 "{file}"\n{(folder / file).read_text("utf-8")}\n' for file in files)
        self._compiled.update(self._device.compile(source, self._profile.options(names[0]), names))
        log.debug("built %s in %.2f s", ", ".join(names), time.perf_counter() - began)
