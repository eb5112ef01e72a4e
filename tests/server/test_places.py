"""Arrays that are read and written where they lie in shared memory, by way of the wire protocol itself."""

import random

import numpy as np
import psutil
import pytest
from msgspec.structs import replace

from augd_protocol import messages, plan
from tests.support.plans import SHARED_BYTES, HostileJob, copy_job, inputs_for, placed_copy, with_places
from tests.support.servers import Server, wait_until
from tests.support.systems import needs_memfd
from tests.support.wire import Wire

VOLUME = np.random.default_rng(0).integers(0, 256, (2, 64, 96, 128), np.uint8)


def viewed(array, memory):
    view = np.ndarray(array.shape, f"u{plan.ITEMSIZE[array.dtype]}", memory, array.place.offset, array.place.strides)
    return np.moveaxis(view, 0, 3) if array.interleaved else view


@pytest.mark.parametrize("seed", range(40))
def test_any_job_gives_the_same_bytes_with_its_arrays_in_place(each_profile, seed):
    chooser = random.Random(seed)
    plain = HostileJob(chooser).build()
    with Wire(each_profile.address) as wire:
        to_read, source = wire.handle(chooser.randbytes(SHARED_BYTES))
        to_write, target = wire.handle(b"\x5a" * SHARED_BYTES, writable=True)
        job = with_places(plain, chooser, to_read, to_write)
        inputs, outputs = ([array for array in job.arrays if array.role == role] for role in ("input", "output"))
        values = [
            viewed(array, source).tobytes() if array.place else data for array, data in zip(inputs, inputs_for([plain]))
        ]
        expected, in_place = wire.run([plain], values), bytearray(target)
        for array, data in zip(outputs, expected):
            if array.place:
                in_place[array.place.offset : array.place.offset + len(data)] = data
        for run in (wire.run, wire.run_shared):
            target[:] = b"\x5a" * SHARED_BYTES
            travelled = run([job], [data for array, data in zip(inputs, values) if not array.place])
            assert travelled == [data for array, data in zip(outputs, expected) if not array.place]
            assert target[:] == in_place


VIEWS = {
    "whole": VOLUME,
    "one channel": VOLUME[1:],
    "a crop": VOLUME[:, 3:60, 5:90, 7:120],
    "flipped": VOLUME[::-1, ::-1, :, ::-1],
    "transposed": VOLUME.transpose(0, 3, 1, 2),
    "channels last": VOLUME.reshape(64, 96, 128, 2).transpose(3, 0, 1, 2),
    "broadcast": np.broadcast_to(VOLUME[:1, :1], VOLUME.shape),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_large_view_is_read_whole_and_only_a_gpu_keeps_a_copy(each_profile, name):
    before = each_profile.status()["memory"]["kept"]
    with Wire(each_profile.address) as wire:
        job = placed_copy(wire.handle(VOLUME.tobytes())[0], VIEWS[name], VOLUME)
        for _ in range(2):
            assert wire.run_shared([job], []) == [VIEWS[name].tobytes()]
    status = each_profile.status()
    assert status["memory"]["kept"] - before == (VOLUME.nbytes if status["profile"] == "gpu" else 0)


def test_copies_on_the_device_stay_within_its_memory_and_each_is_the_right_one(opencl):
    with Server("--profile=gpu", "--device=0", "--memory=12MiB", **opencl) as server, Wire(server.address) as wire:
        volumes = [VOLUME + np.uint8(number) for number in range(9)]
        jobs = [placed_copy(wire.handle(volume.tobytes())[0], volume, volume) for volume in volumes]
        for number in [*range(9), 8, 0, 4, 4, 1]:
            assert wire.run([jobs[number]], []) == [volumes[number].tobytes()]
            memory = server.status()["memory"]
            assert VOLUME.nbytes <= memory["kept"] < memory["held"] <= memory["limit"]
        large = copy_job((1, 1, 2048, 2560))
        assert wire.run([large], [bytes(5 * 2**20)]) == [bytes(5 * 2**20)]
        assert server.status()["memory"]["kept"] == 0


def test_a_handle_is_missing_to_another_connection_and_once_released(server):
    with Wire(server.address) as wire, Wire(server.address) as other:
        handle, _ = wire.handle(VOLUME.tobytes())
        job = placed_copy(handle, VOLUME[:1, :1, :1], VOLUME)
        assert wire.run([job], []) == [VOLUME[0, 0, 0].tobytes()]
        assert other.ask(messages.Submit(5, [job])) == messages.Missing(5, [handle])
        other.handle(b"its own")
        other.release(handle)
        other.handle(b"answered after the release")
        assert wire.run([job], []) == [VOLUME[0, 0, 0].tobytes()]
        wire.release(handle)
        assert wire.handle(VOLUME.tobytes())[0] != handle
        assert wire.ask(messages.Submit(6, [job])) == messages.Missing(6, [handle])


@needs_memfd
def test_memory_is_unmapped_when_its_client_goes_and_takes_no_descriptor():
    with Server() as server:
        process = psutil.Process(server.process.pid)
        with Wire(server.address) as wire:
            wire.run([placed_copy(wire.handle(VOLUME.tobytes())[0], VOLUME, VOLUME)], [])
            descriptors = process.num_fds()
            handles = [wire.handle(b"x")[0] for _ in range(messages.MAX_HANDLES)]
            assert handles.index(messages.REFUSED_TOKEN) == messages.MAX_HANDLES - 1
            assert process.num_fds() <= descriptors + 1
        wait_until(lambda: not any("memfd:test" in mapped.path for mapped in process.memory_maps()))
        assert server.status()["memory"]["shared"] == 0


@pytest.mark.parametrize(
    ("role", "dtype", "place", "complaint"),
    [
        ("input", "uint8", {"offset": 4096 - 31}, "reaches past the 4096 bytes"),
        ("input", "uint8", {"offset": 0, "whole": (0, 4097)}, "reaches past the 4096 bytes"),
        ("input", "uint8", {"offset": 6, "strides": (0, 0, 8, -1)}, "outside the whole"),
        ("input", "uint8", {"offset": 0, "whole": (0, 31)}, "outside the whole"),
        ("input", "uint16", {"offset": 1}, "not aligned"),
        ("input", "uint16", {"offset": 0, "strides": (0, 0, 17, 2)}, "not aligned"),
        ("output", "uint8", {"offset": 0}, "only to be read"),
        ("output", "uint8", {"offset": 0, "strides": (0, 0, 8, 1)}, "an output has strides"),
    ],
)
def test_a_bad_place_is_refused(server, role, dtype, place, complaint):
    with Wire(server.address) as wire:
        place, job = plan.Place(wire.handle(bytes(4096))[0], **place), copy_job()
        job = plan.Job(
            [replace(each, dtype=dtype, place=place if each.role == role else None) for each in job.arrays], job.stages
        )
        assert complaint in wire.ask(messages.Submit(1, [job]), inputs_for([job])).message


def test_a_small_memory_cannot_stand_for_an_input_past_the_limit(server):
    with Wire(server.address) as wire:
        huge = plan.Array("float64", (1, 1024, 1024, 1024), "input", plan.Place(wire.handle(bytes(8))[0], 0, (0,) * 4))
        assert "--max-request" in wire.ask(messages.Submit(1, [plan.Job([huge], [])])).message
