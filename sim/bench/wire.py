"""The wires between chips, apart from their latency: a bandwidth, bits that flip, and a cut."""

from collections.abc import Mapping

import numpy as np
from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring

from macgrid.rtl.chip.link import frame_layout, wire_signature
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.link import Link

from .noise import xorshifted

SETTINGS = (
    "flit_rate",  # The flits a cycle on one core's wire, in units of `_ONE`.
    "frame_errors",  # The chance that a frame is damaged, in those units.
    "reply_errors",
    "wire_seed",
    "cut_at",  # From this cycle on, the link to the next chip carries nothing either way.
)

_FRACTION_BITS = 32
_ONE = 1 << _FRACTION_BITS
_NEVER = 1 << 63
_PLACE_BITS = 16
_BURST_BITS = 8
_SEED_STEP = 0x9E3779B97F4A7C15  # Sets the wires' generators far apart.


def word_bits(spec: ChipSpec) -> dict[str, int]:
    """Of one core's wire in each direction: the valid bit, and above it the frame or the reply."""
    members = wire_signature(spec).members
    return {"forward": 1 + members["frame"].shape, "backward": 1 + members["reply"].shape}


def wire_settings(spec: ChipSpec, link: Link, chip: int) -> dict[str, int]:
    damaged = {way: 1 - (1 - float(link.error_rate)) ** bits for way, bits in word_bits(spec).items()}
    return {
        "flit_rate": round(_ONE / link.flit_cycles(spec.message_bytes, spec.cores)),
        "frame_errors": round(_ONE * damaged["forward"]),
        "reply_errors": round(_ONE * damaged["backward"]),
        "wire_seed": int(np.random.default_rng([link.seed, chip]).integers(1 << 63)),
        "cut_at": link.cut_at if link.cut == chip else _NEVER,
    }


class Wire:
    """One core's wires, as logic that it adds to the module `m`. It adds no latency.

    Each flit costs its full width of the bandwidth, and frames without one are free. A word is damaged as often as if
    each of its bits flipped with the link's `error_rate`. Then up to 8 neighbouring bits flip, at a random place.
    """

    def __init__(self, m: Module, spec: ChipSpec, core: int, settings: Mapping[str, Value], cycle: Value) -> None:
        self.m = m
        self.spec = spec
        self.core = core
        self.settings = settings
        self.is_cut = cycle >= settings["cut_at"]

    def to_next(self, link_out: wiring.PureInterface, from_next: Value) -> Value:
        """Returns the word that leaves forward."""
        m = self.m
        has_flit = frame_layout(self.spec)(link_out.frame[: frame_layout(self.spec).size]).header.has_flit
        rate = self.settings["flit_rate"][: _FRACTION_BITS + 1]
        credit = Signal(_FRACTION_BITS + 1)
        has_credit = credit >= _ONE
        leaves = link_out.frame_valid & link_out.frame_ready
        m.d.comb += link_out.frame_ready.eq(has_credit | ~has_flit)
        with m.If(leaves & has_flit):
            m.d.sync += credit.eq(credit - _ONE + rate)
        with m.Elif(~has_credit):
            m.d.sync += credit.eq(credit + rate)

        m.d.comb += Cat(link_out.reply_valid, link_out.reply).eq(Mux(self.is_cut, 0, from_next))
        return self._damaged("frame", leaves & ~self.is_cut, link_out.frame, 2 * self.core)

    def to_previous(self, link_in: wiring.PureInterface, from_previous: Value) -> Value:
        """Returns the word that leaves backward."""
        self.m.d.comb += Cat(link_in.frame_valid, link_in.frame).eq(from_previous)
        return self._damaged("reply", link_in.reply_valid, link_in.reply, 2 * self.core + 1)

    def _damaged(self, name: str, valid: Value, bits: Value, number: int) -> Value:
        """The noise steps only with a word, so an idle wire is steady."""
        m = self.m
        word = Signal(1 + len(bits), name=f"{name}_word")
        state = Signal(64, name=f"{name}_noise")
        seed = (self.settings["wire_seed"] ^ (number * _SEED_STEP % 2**64)) | 1
        noise = xorshifted(m, Mux(state, state, seed))
        draw, place, burst = noise[:_FRACTION_BITS], noise[_FRACTION_BITS:][:_PLACE_BITS], noise[-_BURST_BITS:]
        flips = (burst | 1) << (place * len(word))[_PLACE_BITS:][: len(word).bit_length()]
        chance = self.settings[f"{name}_errors"]
        with m.If(valid):
            m.d.comb += word.eq(Cat(1, bits))
            with m.If(chance.any()):
                m.d.sync += state.eq(noise)
                with m.If(draw < chance):
                    m.d.comb += word.eq(Cat(1, bits) ^ flips)
        return word
