"""Fuzzes the decoder, the validator and the lowering: `make fuzz`, or `make fuzz ARGS=-max_total_time=600`.

A header must be refused with one of augd's errors, or lower to arrays that lie inside their buffers.
Arguments go to libFuzzer. It saves an input that fails as out/crash-*; pass that file to run it again.
"""

import contextlib
import random
import sys
import tempfile
from pathlib import Path

import atheris
import msgspec

with atheris.instrument_imports(include=["augd_protocol", "augd_server"]):
    from augd_protocol import codec, messages
    from augd_protocol.errors import AugdError
    from augd_protocol.layout import lay_out
    from augd_protocol.limits import Limits
    from augd_server.kernels.operations import SIGNATURES
    from augd_server.lowering import launches  # noqa: F401

from tests.support.plans import HostileJob, check_placement, replace_one_value, with_places

LIMITS = Limits()


def check(header):
    assert 0 <= codec.request_id(header) < 2**63
    try:
        request = codec.decode_request(header, LIMITS, SIGNATURES)
        if not isinstance(request, messages.Submit):
            return
        LIMITS.check_request(request.jobs, lay_out(request.jobs))
    except AugdError as error:
        if not str(error).isprintable():
            raise AssertionError("a refusal could forge a line of the log") from error
        return
    check_placement(request.jobs)


def mutate(header, longest, seed):
    """Changed bytes seldom get past the decoder, so half of the changes are to one decoded value."""
    chooser = random.Random(seed)
    if chooser.random() < 0.5:
        with contextlib.suppress(msgspec.DecodeError, ValueError, TypeError, IndexError, RecursionError, OverflowError):
            return replace_one_value(header, chooser)[:longest]
    return atheris.Mutate(header, longest)


def main():
    requests = [messages.Hello(1, messages.VERSION, 1), messages.Status(1)]
    requests += [messages.Submit(seed, [HostileJob(random.Random(seed)).build()]) for seed in range(100)]
    requests += [messages.Submit(0, [with_places(each.jobs[0], random.Random(0))]) for each in requests[-100:]]
    Path("out").mkdir(exist_ok=True)
    # libFuzzer leaves through exit(), so the corpus goes where `make clean` will find it.
    corpus = tempfile.mkdtemp(prefix="fuzz-", dir="out")
    for number, request in enumerate(requests):
        Path(corpus, str(number)).write_bytes(codec.encode(request))
    flags = ["-max_total_time=60", "-max_len=8192", "-timeout=20", "-artifact_prefix=out/"]
    inputs = [] if any(not argument.startswith("-") for argument in sys.argv[1:]) else [corpus]
    atheris.Setup([sys.argv[0], *flags, *sys.argv[1:], *inputs], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
