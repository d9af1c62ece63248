"""A link delivers each flit once, unchanged and in order, whatever the wire does."""

from dataclasses import replace

import pytest

from macgrid import CHIPS
from macgrid.rtl.chip.link import LinkPort, _checked, _Receiver, _Sender, frame_layout, reply_layout
from macgrid.rtl.crc import crc

from .link import Neighbours, check_crc, check_link
from .proof import Proof

full = pytest.mark.full


def spec_with(window):
    return replace(CHIPS["edge"].hardware, link_bytes=4, link_window=window)


def link(window=2, wire_length=1):
    proof = Proof(Neighbours(spec_with(window)))
    check_link(proof, wire_length)
    return proof


def one_flipped_bit():
    proof = Proof(port := LinkPort(spec := spec_with(window=16)))
    proof.drive(port.clear, 0)
    sender, receiver, out, into = proof.inside["outgoing"], proof.inside["incoming"], port.link_out, port.link_in
    check_crc(proof, "frame", frame_layout(spec), into.frame, into.frame_valid, receiver.frame_is_good)
    check_crc(proof, "reply", reply_layout(spec), out.reply, out.reply_valid, sender.reply_is_good)
    return proof


@pytest.mark.parametrize(("window", "wire_length"), [(2, 1), pytest.param(4, 3, marks=full)])
def test_link(wide_prover, window, wire_length):
    wide_prover.prove_promises(link(window, wire_length))


@full
def test_link_reaches_its_covers(wide_prover):
    wide_prover.reach_covers(link())


@full
def test_crc_finds_any_flipped_bit(wide_prover):
    wide_prover.induction_options = wide_prover.search_options  # As a lone query, these parities take minutes.
    wide_prover.prove(one_flipped_bit())


@pytest.mark.parametrize(
    ("harness", "function", "right", "wrong", "promise"),
    [
        pytest.param(
            link,
            _checked,
            "crc(word[: layout.size]) == word[layout.size :]",
            "1",
            "flits_invents_nothing",
            id="ignores the CRC",
        ),
        pytest.param(
            link,
            _Receiver.elaborate,
            " & is_in_turn",
            "",
            "flits_keeps_order",
            id="ignores a gap",
            marks=full,
        ),
        pytest.param(
            link,
            _Sender.elaborate,
            " & has_room(sent, freed)",
            "",
            "credits_suffice",
            id="ignores credits",
            marks=full,
        ),
        pytest.param(
            link,
            _Sender.elaborate,
            "received == taken",
            "sent == taken",
            "delivered_means_arrived",
            id="delivered once sent",
            marks=full,
        ),
        pytest.param(
            link,
            _Sender.elaborate,
            "m.If(advance & has_header)",
            "m.If(has_header)",
            "frame_stays",
            id="frame changes while it waits",
            marks=full,
        ),
        pytest.param(
            one_flipped_bit,
            crc,
            "range(len(word))",
            "range(1, len(word))",
            "frame_is_good_unless_flipped",
            id="CRC misses a bit",
            marks=full,
        ),
    ],
)
def test_a_planted_fault_breaks_a_promise(wide_prover, plant, harness, function, right, wrong, promise):
    plant(function, right, wrong)
    assert promise in wide_prover.broken_promises(harness(), among=promise)


@full
def test_a_flit_that_is_not_kept_for_a_retry_breaks_a_promise(wide_prover, plant):
    """A retry takes a long trace, and ruling out all the shorter ones takes far longer than finding it."""
    plant(_Sender.elaborate, "has_room(taken, received)", "has_room(taken, sent)")
    assert wide_prover.broken_promises(link(), depth=19, among="flits_keeps_order", shortest=18)
