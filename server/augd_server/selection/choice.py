"""Lists the devices, and picks those to serve on."""

import functools
import hashlib
import logging
import socket
from typing import NamedTuple

from augd_protocol.errors import DeviceError
from augd_protocol.limits import Limits

from .. import system
from ..device.backend import Backend
from ..device.interface import Device, DeviceFault, DeviceInfo, OutOfMemory
from ..device.native import device as native
from ..device.opencl import environment
from ..execution.card import CardOffer
from ..execution.dispatcher import Devices
from ..kernels import profiles
from . import advice, known_answers, trial

log = logging.getLogger(__name__)

_FAILURES = (DeviceError, DeviceFault, OutOfMemory)


class Found(NamedTuple):
    listed: list[DeviceInfo]
    why_no_gpu: list[str]


class Wishes(NamedTuple):
    device: str
    profile: str
    cpu_threads: int
    memory: int | None
    rank: int | None


def list_devices() -> Found:
    """OpenCL's devices in the driver's order, and then the built-in CPU device."""
    system.prepare_process()
    environment.prepare_to_list()
    listing = trial.list_devices()
    return Found([*listing.devices, native.describe(len(listing.devices))], advice.for_missing_gpu(listing))


def candidates(devices: list[DeviceInfo], wanted: str, rank: int | None = None) -> list[DeviceInfo]:
    """The devices to try, best first. Ranks take the GPUs of the best kind in turn."""
    if wanted.isdecimal():
        return [device for device in devices if device.index == int(wanted)]
    gpus = sorted((device for device in devices if device.kind == "gpu"), key=_merit, reverse=True)
    if gpus and rank is not None:
        # In the driver's order, so that a rank's server is on the card that it trains on.
        kind = gpus[0].platform, gpus[0].unified_memory
        peers = [device for device in devices if device in gpus and (device.platform, device.unified_memory) == kind]
        first = rank % len(peers)
        gpus = [*peers[first:], *peers[:first], *(device for device in gpus if device not in peers)]
    cpus = sorted((device for device in devices if device.kind == "cpu"), key=lambda cpu: not _is_native(cpu))
    others = [device for device in devices if device.kind == "other"]  # these are mostly emulators
    return {"gpu": gpus, "cpu": cpus}.get(wanted, [*gpus, *cpus, *others])


def choose(found: Found, wishes: Wishes, addresses: list[str]) -> Devices:
    """Opens the device that always serves. With `auto`, the GPUs are only offered."""
    infos, warnings = candidates(found.listed, wishes.device, wishes.rank), list[str]()
    if not infos:
        listed = "; ".join(f"{device.index}: {device.name} ({device.kind})" for device in found.listed)
        reasons = found.why_no_gpu if wishes.device == "gpu" else []
        raise DeviceError(
            " ".join(
                [f"no device matches --device {wishes.device}. There are: {listed}.", *reasons, "See `augd doctor`."]
            )
        )
    cards = [info for info in infos if info.kind == "gpu" and wishes.device == "auto"]
    others = [info for info in infos if info not in cards]
    try:
        # A low --memory spares the card, and must not keep the CPU from taking what is too large for that.
        ample = wishes._replace(memory=max(wishes.memory, Limits().memory)) if cards and wishes.memory else wishes
        sure = _first_that_works(others, ample, warnings)
    except DeviceError:
        if not cards:
            raise
        return Devices(_first_that_works(cards, wishes, warnings), None, warnings, True)  # with nothing behind it
    has_gpu = any(info.kind == "gpu" for info in infos)
    for card in cards:
        if card.exclusive:
            _note(warnings, f"Device {card.index}, {card.name}, {advice.IF_EXCLUSIVE}")
    if not (cards := [card for card in cards if not card.exclusive]):
        return Devices(sure, None, warnings, has_gpu)
    environment.prepare(wishes.cpu_threads)
    server = hashlib.sha256(repr((socket.gethostname(), addresses)).encode()).hexdigest()[:16]
    open_card = functools.partial(_open_card, cards, wishes, _is_native(sure.info), warnings)
    return Devices(sure, CardOffer(open_card, environment.cache_folder() / f"{server}.in-use"), warnings, has_gpu)


def failure_of(info: DeviceInfo, cpu_threads: int) -> str | None:
    """Tries a device afresh, without opening a GPU in this process."""
    profile = profiles.for_device(info.kind)
    try:
        if _is_native(info):
            known_answers.check(native.NativeDevice(info, profile, cpu_threads), profile)
        else:
            environment.prepare(cpu_threads)
            trial.check(info, profile, remembered=False)
    except _FAILURES as error:
        return _explain(info, error)
    return None


def _first_that_works(infos: list[DeviceInfo], wishes: Wishes, warnings: list[str]) -> Backend:
    for info in infos:
        try:
            return _open(info, wishes, remembered=True)
        except _FAILURES as error:
            _note(warnings, _verdict(info, error))
            if _is_full(info, error):
                break
    raise DeviceError("\n".join(warnings))


def _open_card(
    cards: list[DeviceInfo], wishes: Wishes, has_rival: bool, warnings: list[str], afresh: bool
) -> Backend | None:
    failures: list[str] = []
    for card in cards.copy():
        try:
            if card.unified_memory and has_rival and not _beats_the_cpu(card, wishes):
                continue
            backend = _open(card, wishes, remembered=not afresh)
        except _FAILURES as error:
            failures.append(_verdict(card, error))
            if _is_full(card, error):
                break
        else:
            for failure in failures:
                _note(warnings, failure)
            cards[:] = [card]  # if it fails later, another would be another rank's or another job's
            return backend
    if failures:
        raise DeviceError(" ".join(failures))
    return None


def _beats_the_cpu(card: DeviceInfo, wishes: Wishes) -> bool:
    ratio = trial.race(card, profiles.for_device(card.kind, wishes.profile), wishes.cpu_threads, remembered=True)
    log.info("%s is an integrated GPU, and %.2g times as fast as the CPU device", card.name, ratio)
    return ratio > 1


def _open(info: DeviceInfo, wishes: Wishes, *, remembered: bool) -> Backend:
    profile = profiles.for_device(info.kind, wishes.profile)
    device: Device
    if _is_native(info):
        device = native.NativeDevice(info, profile, wishes.cpu_threads)
    else:
        environment.prepare(wishes.cpu_threads)
        trial.check(info, profile, remembered=remembered)
        from ..device.opencl.device import OpenCLDevice  # loads the driver

        device = OpenCLDevice(info, profile)
    # Again after a trial, which may be an old one. Some drivers finish compiling a kernel only as it first runs.
    known_answers.check(device, profile)
    return Backend(device, profile, wishes.cpu_threads, wishes.memory)


def _note(warnings: list[str], warning: str) -> None:
    log.warning("%s", warning)
    warnings.append(warning)


def _verdict(info: DeviceInfo, error: Exception) -> str:
    state = "is full" if _is_full(info, error) else "does not work"
    return f"Device {info.index}, {info.name}, {state}. {_explain(info, error)}"


def _explain(info: DeviceInfo, error: Exception) -> str:
    if _is_native(info):
        return str(error)
    fix = advice.IF_FULL if _is_full(info, error) else advice.for_failure(info, str(error))
    return f"{fix} It said: {str(error)!r}."


def _is_full(info: DeviceInfo, error: Exception) -> bool:
    """Then no other card is tried, as that is in use too. NVIDIA's OUT_OF_RESOURCES may mean this wherever it comes."""
    return info.kind == "gpu" and (isinstance(error, OutOfMemory) or "OUT_OF_RESOURCES" in str(error))


def _is_native(info: DeviceInfo) -> bool:
    return info.platform == native.PLATFORM


def _merit(gpu: DeviceInfo) -> tuple[bool, float]:
    """Memory size is no guide, as an integrated GPU reports the host's."""
    # Intel's compute unit has 8 lanes, where AMD's and NVIDIA's have 64 or more.
    return not gpu.unified_memory, gpu.compute_units / (8 if "Intel" in f"{gpu.platform} {gpu.name}" else 1)
