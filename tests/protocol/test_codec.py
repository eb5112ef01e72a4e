"""Both ends of the protocol, joined in memory."""

import contextlib
import pickle

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import augd
from augd_protocol import codec, messages
from augd_protocol.errors import BY_NAME
from augd_protocol.limits import Limits
from augd_server.kernels.operations import SIGNATURES
from tests.support.plans import HostileJob, check_placement, copy_job, replace_one_value

pack = msgspec.msgpack.encode
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
jobs = st.randoms(use_true_random=True).map(lambda chooser: HostileJob(chooser).build())


def decode(header, **limits):
    return codec.decode_request(header, Limits(**limits), SIGNATURES)


@pytest.mark.parametrize(
    "request_",
    [
        messages.Hello(1, messages.VERSION, 77),
        messages.Status(2**63 - 1),
        messages.Submit(3, [copy_job()], bytes(range(16)), alone=True),
    ],
    ids=lambda request: type(request).__name__,
)
def test_a_request_arrives_as_it_was_sent(request_):
    assert decode(codec.encode(request_)) == request_
    assert codec.request_id(codec.encode(request_)) == request_.id


@pytest.mark.parametrize(
    "reply",
    [
        messages.Welcome(1, messages.VERSION, Limits(memory=5)),
        messages.Report(2, {"pid": 3}),
        messages.Started(3),
        messages.Resend(4),
        messages.Done(5, {"kernel": 0.5}),
        messages.Failed(6, "InvalidInput", "no"),
    ],
    ids=lambda reply: type(reply).__name__,
)
def test_a_reply_arrives_even_with_a_field_from_a_later_server(reply):
    assert codec.decode_reply(codec.encode(reply)) == reply
    assert codec.decode_reply(pack(msgspec.msgpack.decode(codec.encode(reply)) | {"new": [1]})) == reply


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"\xc1",
        pickle.dumps({"type": "status", "id": 1}),
        pack([1, 2]),
        pack({"type": "reboot", "id": 1}),
        pack({"type": "status"}),
        pack({"type": "status", "id": -1}),
        pack({"type": "status", "id": 1}) + b"\0",
        pack({"type": "status", "id": 1, "unknown": 1}),
        pack({"type": "run", "id": 1, "jobs": []}),
        pack({"type": "run", "id": 1, "jobs": [{"arrays": [], "stages": []}], "region": b"short"}),
        pack({"type": "run", "id": 1, "jobs": None})[:-1] + b"\xdd\xff\xff\xff\xff",  # claims four billion jobs
    ],
)
def test_an_unreadable_request_is_invalid_input(header):
    with pytest.raises(augd.InvalidInput, match="unreadable request"):
        decode(header)


def test_a_refusal_quotes_the_clients_text_briefly_and_on_one_line():
    with pytest.raises(augd.InvalidInput) as caught:
        decode(pack({"type": "a\nb\x1b" * 1000, "id": 1}))
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 500


def test_a_header_is_refused_by_its_size_one_byte_past_the_limit():
    header = codec.encode(messages.Submit(1, [copy_job()]))
    assert decode(header, max_header=len(header)).id == 1
    with pytest.raises(augd.LimitExceeded, match="--max-header"):
        decode(header, max_header=len(header) - 1)


@pytest.mark.parametrize("kind", ["hello", "run"])
@pytest.mark.parametrize("depth", [16, 100_000])
def test_deep_nesting_is_refused(kind, depth):
    header = pack({"type": kind, "id": 1, "version": 1, "extra": None})[:-1] + b"\x91" * depth + b"\x00"
    with pytest.raises(augd.LimitExceeded, match="--max-nesting"):
        decode(header)


@pytest.mark.parametrize("change", [1, -1])
def test_a_hello_of_another_version_is_refused(change):
    with pytest.raises(augd.ServerUnavailable, match="install the same release"):
        decode(pack({"type": "hello", "id": 1, "version": messages.VERSION + change, "new": True}))


def test_a_reply_from_something_else_says_to_check_the_address():
    with pytest.raises(augd.ServerUnavailable, match="check the address"):
        codec.decode_reply(b"HTTP/1.1 400")


@pytest.mark.parametrize("sizes", [[], [4], [4, 3], [4, 2, 0]])
def test_frames_must_match_the_plan_exactly(sizes):
    extents = [(0, 4), (128, 130)]
    codec.check_frames([4, 2], extents)
    with pytest.raises(augd.InvalidInput, match="one frame for each array"):
        codec.check_frames(sizes, extents)


@pytest.mark.parametrize("name", BY_NAME)
def test_errors_keep_their_type_and_message_between_processes(name):
    error = pickle.loads(pickle.dumps(BY_NAME[name]("why")))
    assert (type(error), str(error)) == (getattr(augd, name), "why")


def check_refused_or_safe(header):
    assert 0 <= codec.request_id(header) < 2**63
    with contextlib.suppress(augd.AugdError):
        request = decode(header)
        if isinstance(request, messages.Submit):
            check_placement(request.jobs)


@seeded
@given(st.lists(jobs, min_size=1, max_size=3))
def test_valid_plans_pass_whatever_their_numbers_and_stay_in_their_buffers(batch):
    header = codec.encode(messages.Submit(1, batch))
    request = decode(header)
    assert repr(request) == repr(decode(codec.encode(request)))
    assert [job.arrays for job in request.jobs] == [job.arrays for job in batch]
    check_placement(request.jobs)


@seeded
@given(jobs, st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3)), min_size=1, max_size=3))
def test_damaged_bytes_are_refused_or_safe(job, edits):
    header = bytearray(codec.encode(messages.Submit(1, [job])))
    for share, replacement in edits:
        at = int(share * len(header))
        header[at : at + 1] = replacement
    check_refused_or_safe(bytes(header))


@settings(seeded, max_examples=400)
@given(jobs, st.randoms(use_true_random=True))
def test_a_plan_with_one_value_replaced_is_refused_or_safe(job, chooser):
    check_refused_or_safe(replace_one_value(codec.encode(messages.Submit(1, [job])), chooser))
