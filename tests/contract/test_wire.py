"""Jobs on the wire, and their key in the quarantine."""

from dataclasses import fields, replace

import pytest

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.generation import GenerateJob
from seqserve.contract.mention import Mention
from seqserve.contract.messages import Done, RunJob
from seqserve.contract.parameters import Decoding
from seqserve.contract.wire import decode, encode, fingerprint

JOB = GenerateJob([5, 6], Decoding())


@pytest.mark.parametrize(
    "message",
    [RunJob(1, JOB, lane=("ada", 2)), Done(1, [Mention(0, 3, types=("person", "é\n"))])],
    ids=["job", "result"],
)
def test_a_message_is_one_line_and_arrives_as_it_left(message):
    line = encode(message)
    assert line.index(b"\n") == len(line) - 1
    assert decode(line) == message


def test_the_key_covers_the_input_and_every_decoding_parameter():
    decodings = [replace(JOB.decoding, **{field.name: "other"}) for field in fields(Decoding)]
    jobs = [JOB, replace(JOB, ids=[5]), AnnotateJob("a"), AnnotateJob("b")]
    jobs += [replace(JOB, decoding=decoding) for decoding in decodings]
    assert len(set(map(fingerprint, jobs))) == len(jobs)


def test_the_key_leaves_out_only_what_differs_when_a_caller_sends_an_input_again():
    key = fingerprint(JOB)
    names = [field.name for field in fields(JOB)]
    left_out = {name for name in names if fingerprint(replace(JOB, **{name: 7})) == key}
    assert left_out == {"drawn_seed", "stream", "owner", "constraint_bytes"}
