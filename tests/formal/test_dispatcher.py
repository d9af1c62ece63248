"""Each command reaches its unit once, unchanged, in order, and only when its waits are over."""

from dataclasses import fields, replace
from unittest.mock import patch

import pytest

from macgrid import CHIPS
from macgrid.rtl.chip import dispatcher
from macgrid.rtl.chip.dispatcher import Dispatcher
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Unit

from .dispatcher import Program, Way, check_commands, check_semaphores, cover_semaphores
from .proof import Proof

full = pytest.mark.full
QUEUE_DEPTH = 2


def with_count_bits(spec, bits):
    class ShortCounts(ChipSpec):
        count_bits = bits

    return ShortCounts(**{field.name: getattr(spec, field.name) for field in fields(spec)})


TINY = CHIPS["tiny"].hardware
EDGE = CHIPS["edge"].hardware
SHORT = with_count_bits(TINY, 2)  # A semaphore reaches its limit after three commands.


def with_semaphores(spec, bus_bytes):
    with patch.object(dispatcher, "queue_depth", return_value=QUEUE_DEPTH):
        proof = Proof(Dispatcher(replace(spec, bus_bytes=bus_bytes)))
    program = Program(proof)
    ways = [Way(proof, program, unit) for unit in spec.units]
    check_semaphores(proof, program, ways)
    return proof, program, ways


def semaphores(spec=SHORT):
    proof, _, ways = with_semaphores(spec, bus_bytes=128)
    cover_semaphores(proof, ways)
    return proof


def commands(spec=TINY, unit=Unit.STORE, bus_bytes=64):
    """An offer stays only while no semaphore falls, so this rests on their promises."""
    proof, program, ways = with_semaphores(spec, bus_bytes)
    check_commands(proof, program, ways[unit])
    return proof


@pytest.mark.parametrize("spec", [pytest.param(SHORT, id="short counts"), pytest.param(EDGE, id="edge", marks=full)])
def test_semaphores(wide_prover, spec):
    wide_prover.prove_promises(semaphores(spec))


@full
@pytest.mark.parametrize(
    ("spec", "unit", "bus_bytes"),
    [pytest.param(TINY, Unit.STORE, 64, id="tiny"), pytest.param(with_count_bits(EDGE, 6), Unit.LOAD, 32, id="edge")],
)
def test_commands(wide_prover, spec, unit, bus_bytes):
    wide_prover.prove_promises(commands(spec, unit, bus_bytes))


@full
@pytest.mark.parametrize("harness", [semaphores, commands])
def test_dispatcher_reaches_its_covers(wide_prover, harness):
    wide_prover.reach_covers(harness())


@full
@pytest.mark.parametrize(
    ("harness", "function", "right", "wrong", "promise"),
    [
        pytest.param(
            semaphores,
            Dispatcher._release,
            " & ~self.busy[unit]",
            "",
            "store_semaphore_is_exact",
            id="a skip hides a signal",
        ),
        pytest.param(
            semaphores,
            Dispatcher._release,
            "semaphores[other] >=",
            "semaphores[other] + 1 >=",
            "store_waits",
            id="starts a signal early",
        ),
        pytest.param(
            semaphores,
            Dispatcher.elaborate,
            'spec.count_bits, name=f"{name}_semaphore"',
            'spec.count_bits - 1, name=f"{name}_semaphore"',
            "store_semaphore_is_exact",
            id="a semaphore wraps",
        ),
        pytest.param(
            commands,
            Dispatcher._release,
            " & ~self.started[unit]",
            "",
            "commands_invents_nothing",
            id="released twice",
        ),
        pytest.param(
            commands,
            Dispatcher._route,
            "beat.bits, 1)",
            "beat.bits, 0)",
            "commands_keeps_order",
            id="queues the next beat",
        ),
        pytest.param(
            commands,
            Dispatcher.elaborate,
            " + _BEING_CHECKED",
            "",
            "beats_fit",
            id="no room for the commands being checked",
        ),
    ],
)
def test_a_planted_fault_breaks_a_promise(wide_prover, plant, harness, function, right, wrong, promise):
    plant(function, right, wrong)
    assert promise in wide_prover.broken_promises(harness(), among=promise)
