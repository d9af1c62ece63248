"""Buffers and credits never drop, reorder, duplicate or overflow."""

import pytest

from macgrid.rtl.delay import delayed, delayed_flag
from macgrid.rtl.fifo import Fifo, Queue, Skid
from macgrid.rtl.results import Results

from .proof import Proof
from .streams import check_fifo, check_queue, check_results, check_skid

WIDTH = 8
full = pytest.mark.full


def skid():
    proof = Proof(Skid(WIDTH))
    check_skid(proof, "skid", proof.inside)
    return proof


def fifo(depth=4):
    proof = Proof(component := Fifo(WIDTH, depth))
    ledger = check_fifo(proof, "fifo", proof.inside, depth)
    proof.assume("writer_makes_sure_of_room", ledger.level < depth, when=component.i.valid)
    return proof


def queue(depth=3):
    proof = Proof(Queue(WIDTH, depth))
    check_queue(proof, "queue", proof.inside)
    return proof


def results(latency=2):
    proof = Proof(component := Results(WIDTH, latency))
    pipeline = [proof.anything("work", WIDTH)]
    for stage in range(latency):
        pipeline.append(delayed(proof.m, f"stage{stage}", pipeline[-1], 1))
    proof.assume("word_comes_from_pipeline", component.word == pipeline[-1])
    proof.assume("orders_need_room", component.room, when=component.order)
    check_results(proof, "results", proof.inside, pipeline)
    return proof


def test_skid(prover):
    prover.prove(skid())


@full
@pytest.mark.parametrize("depth", [2, 4, 16])
def test_fifo(prover, depth):
    prover.prove(fifo(depth))


@pytest.mark.parametrize("depth", [3, pytest.param(2, marks=full), pytest.param(8, marks=full)])
def test_queue(prover, depth):
    prover.prove(queue(depth))


@pytest.mark.parametrize("latency", [2, pytest.param(1, marks=full), pytest.param(5, marks=full)])
def test_results(prover, latency):
    prover.prove(results(latency))


@pytest.mark.parametrize(
    ("harness", "function", "right", "wrong", "promise"),
    [
        pytest.param(
            results,
            delayed_flag,
            "Signal(cycles,",
            "Signal(cycles, reset_less=True,",
            "results_invents_nothing",
            id="no reset",
        ),
        pytest.param(
            skid,
            Skid.elaborate,
            "Mux(full, spare, incoming)",
            "incoming",
            "skid_keeps_order",
            id="spare lost",
            marks=full,
        ),
        pytest.param(
            fifo,
            Fifo.elaborate,
            " & output_free",
            "",
            "fifo_stays",
            id="reads while stalled",
            marks=full,
        ),
        pytest.param(
            queue,
            Queue.elaborate,
            "transfers(self.i)",
            "self.i.valid",
            "queue_ready_unless_full",
            id="writes when full",
            marks=full,
        ),
        pytest.param(
            results,
            Results.elaborate,
            "depth), init=depth - 1",
            "depth + 1), init=depth",
            "results_room_unless_full",
            id="a credit too many",
            marks=full,
        ),
    ],
)
def test_a_planted_fault_breaks_a_promise(prover, plant, harness, function, right, wrong, promise):
    plant(function, right, wrong)
    assert promise in prover.broken_promises(harness())
