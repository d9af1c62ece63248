"""The cores keep their handshakes, and give their FIFOs what the proofs of those assume."""

import pytest

from macgrid import Design
from macgrid.rtl.os import sequencer as os
from macgrid.rtl.os.core import OutputStationaryCore
from macgrid.rtl.tops import build
from macgrid.rtl.ws import sequencer as ws

from .accumulator import check_accumulator
from .proof import Proof
from .streams import check_handshake

pytestmark = pytest.mark.full
SEQUENCERS = {"ws": ws.Sequencer, "os": os.Sequencer}


def sequencer(dataflow="os"):
    proof = Proof(component := SEQUENCERS[dataflow](Design(("int8", "int4"), 16, 16, dataflow).array))
    check_handshake(proof, "tile", component.tile)
    return proof


def core(dataflow="ws", cols=2, depth=4):
    proof = Proof(component := build(Design("int4", 2, cols, dataflow, stages=1, accumulator_depth=depth).hardware))
    results = proof.inside["results"].ports
    check_handshake(proof, "d", component.d)
    proof.promise("orders_need_room", results.room, when=results.order)
    proof.cover("out_of_credits", ~results.room)
    if dataflow == "ws":
        check_accumulator(proof, proof.inside)
    return proof


def output_stationary_core():
    return core("os")


@pytest.mark.parametrize("dataflow", SEQUENCERS)
def test_sequencer(prover, dataflow):
    prover.prove(sequencer(dataflow))


@pytest.mark.parametrize(("cols", "depth"), [(2, 4), (3, 8), (4, 32)])
def test_weight_stationary_core(prover, cols, depth):
    prover.prove(core("ws", cols, depth), cover_depth=30)


def test_output_stationary_core(prover):
    prover.prove(output_stationary_core(), cover_depth=30)


@pytest.mark.parametrize(
    ("harness", "function", "right", "wrong", "promise"),
    [
        pytest.param(
            sequencer,
            os.Sequencer.elaborate,
            "self.tile.ready & tile.last",
            "tile.last",
            "tile_stays",
            id="last tile lost",
        ),
        pytest.param(
            core,
            ws.Sequencer.elaborate,
            "depth // tiles)",
            "depth // tiles + 1)",
            "accumulator_fits",
            id="a row too many",
        ),
        pytest.param(
            output_stationary_core,
            OutputStationaryCore.elaborate,
            " & d_can_move",
            "",
            "orders_need_room",
            id="ignores credits",
        ),
    ],
)
def test_a_planted_fault_breaks_a_promise(prover, plant, harness, function, right, wrong, promise):
    plant(function, right, wrong)
    assert promise in prover.broken_promises(harness(), depth=30)
