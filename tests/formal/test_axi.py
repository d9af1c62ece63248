"""The accelerator's AXI ports keep the protocol's rules, and its bursts cover what was asked for."""

from types import SimpleNamespace

import pytest

from macgrid import Design
from macgrid.rtl.accelerator.addresses import Bursts
from macgrid.rtl.accelerator.axi import SLVERR
from macgrid.rtl.accelerator.reader import Reader
from macgrid.rtl.accelerator.register_port import serve_reads, serve_writes
from macgrid.rtl.accelerator.registers import Registers
from macgrid.rtl.accelerator.scratchpad import BlockFormat
from macgrid.rtl.accelerator.writer import Writer
from macgrid.spec.axi import Axi

from .axi import Ranges, channel, check_addresses, check_bursts
from .proof import Proof
from .streams import check_handshake, held, moves, stays

full = pytest.mark.full


def accelerator(**options):
    return Design("int8", 4, 4, top="accelerator", **options).accelerator


def bursts(bus_bits=256, longest=65535):
    proof = Proof(component := Bursts("ar", bus_bits // 8, longest, Axi(32)))
    proof.assume("no_empty_range", component.i.payload.size != 0, when=component.i.valid)
    check_bursts(proof, "ar", proof.inside, moves(component.i), component.i.payload)
    return proof


def reader(bus_bits=64):
    proof = Proof(component := Reader(accelerator(bus_bits=bus_bits), [{0: BlockFormat(1, 4, 32, 8, bits=8)}]))
    row = component.i.payload
    proof.assume("no_empty_row", row.length != 0, when=component.i.valid)
    request = SimpleNamespace(address=row.address, size=row.length)
    check_bursts(proof, "ar", proof.inside["bursts"], moves(component.i), request)
    return proof


def writer(bus_bits=32):
    proof = Proof(component := Writer(accelerator(bus_bits=bus_bits)))
    inside, piece, w, width = proof.inside, component.i.payload, channel(component.bus, "w"), bus_bits // 8
    proof.assume("piece_fits", piece.size <= len(piece.data) // 8, when=component.i.valid)
    accepted = moves(component.i) & (piece.size != 0) & ~component.failed
    check_bursts(proof, "aw", inside["bursts"], accepted, piece)

    # AW and W are held to the same cuts of the same ranges, so WLAST agrees with AWLEN whichever of them runs ahead.
    check_handshake(proof, "w", w)
    ranges = Ranges(proof, "w", accepted, piece, width, w, 1)
    ranges.resumes_at(inside.sending, inside.beat_address, (inside.bytes_left + width - 1) // width)
    proof.promise("w_last", w.last == (ranges.burst_left == 1), when=w.valid)
    proof.promise("w_goes_on", w.valid, when=proof.previous(ranges.count.any() & ~w.valid))
    return proof


def registers(queue=2):
    proof = Proof(component := Registers(accelerator(queue=queue)))
    aw, w, b, ar, r = (channel(component.bus, name) for name in ("aw", "w", "b", "ar", "r"))
    proof.assume("master_keeps_handshakes", stays(proof, aw) & stays(proof, w) & stays(proof, ar))
    for name, stream in {"b": b, "r": r, "job": component.job}.items():
        check_handshake(proof, name, stream)
    for name, request, response in (("aw", aw, b), ("w", w, b), ("ar", ar, r)):
        unanswered = proof.tally(f"{name}_unanswered", moves(request), moves(response), 1)
        proof.promise(f"one_response_per_{name}", response.valid == unanswered)

    # The register file does not look at its queue's `ready`: the count of tickets must keep it from overflowing.
    inside, jobs = proof.inside, proof.inside["queue"]
    running = proof.tally("running", moves(component.job), component.finish, queue)
    proof.assume("only_taken_jobs_finish", running.any() | moves(component.job), when=component.finish)
    proof.promise("no_job_lost", jobs.ports.i.ready, when=jobs.ports.i.valid)
    unfinished = (inside.next_id - component.oldest_id)[: len(component.oldest_id)]
    finished = (component.oldest_id - inside.unacknowledged_id)[: len(component.oldest_id)]
    proof.invariant("queue_counts", jobs.level == held(jobs["fifo"]))
    proof.invariant("jobs_add_up", unfinished == jobs.level + component.job.valid + running)
    proof.invariant("tickets_suffice", unfinished + finished + jobs.ports.i.valid <= queue)
    proof.cover("start_refused", moves(b) & (b.resp == SLVERR))
    proof.cover("job_acknowledged", inside.unacknowledged_id.any())
    return proof


@pytest.mark.parametrize("bus_bits", [256, *(pytest.param(bits, marks=full) for bits in (32, 64, 128, 512, 1024))])
def test_bursts(prover, bus_bits):
    prover.prove(bursts(bus_bits))


@full
@pytest.mark.parametrize("bus_bits", [32, 1024])
def test_bursts_keep_the_protocol_without_assumptions(prover, bus_bits):
    proof = Proof(component := Bursts("aw", bus_bits // 8, 65535, Axi(32)))
    check_addresses(proof, "aw", component.bus)
    prover.prove(proof)


@full
@pytest.mark.parametrize("bus_bits", [32, 256])
def test_reader(prover, bus_bits):
    prover.prove(reader(bus_bits))


@pytest.mark.parametrize("bus_bits", [32, *(pytest.param(bits, marks=full) for bits in (128, 512))])
def test_writer(prover, bus_bits):
    prover.prove(writer(bus_bits))


@full
@pytest.mark.parametrize("queue", [1, 2, 4])
def test_registers(prover, queue):
    prover.prove(registers(queue))


@pytest.mark.parametrize(
    ("harness", "function", "right", "wrong", "promise"),
    [
        pytest.param(bursts, Axi.burst_beats, "PAGE_BYTES", "8192", "ar_within_4_kib", id="pages of 8 KiB"),
        pytest.param(
            bursts,
            Bursts.elaborate,
            "request.size - 1",
            "request.size",
            "ar_stays_in_range",
            id="a byte too many",
            marks=full,
        ),
        pytest.param(
            writer,
            Writer.elaborate,
            "is_last_beat | beat_address.all()",
            "is_last_beat",
            "w_last",
            id="no WLAST at a cut",
            marks=full,
        ),
        pytest.param(
            writer,
            Writer.elaborate,
            "do_send | (bus.wvalid & ~bus.wready)",
            "do_send",
            "w_stays",
            id="WVALID falls",
            marks=full,
        ),
        pytest.param(
            registers,
            serve_reads,
            "m.If(bus.arready)",
            "m.If(bus.arvalid)",
            "r_stays",
            id="RDATA changes",
            marks=full,
        ),
        pytest.param(
            registers,
            serve_writes,
            ".start & refuses_start",
            ".start & 0",
            "no_job_lost",
            id="starts when full",
            marks=full,
        ),
    ],
)
def test_a_planted_fault_breaks_a_promise(prover, plant, harness, function, right, wrong, promise):
    plant(function, right, wrong)
    assert promise in prover.broken_promises(harness())
