"""Makes one build cheap, in a process that runs few cycles on it and then ends. No shortcut changes a circuit."""

import llvmlite.binding as llvm
from amaranth.hdl import _nir

from macgrid.sim import driver
from macgrid.sim.jit import program
from macgrid.sim.jit.host import Host


def take_shortcuts() -> None:
    program.compile_module = _unoptimized
    driver._release_memory = lambda: None
    _nir.Value.__new__ = _unchecked_nets


def _unoptimized(text: str, host: Host) -> bytes:
    """A tenth of the time. AVX-512 is left out for the fault in LLVM that `codegen` works around."""
    features = host.without_avx512().features if host.has_masks else host.features
    target = llvm.Target.from_triple(host.triple)
    machine = target.create_target_machine(cpu=host.cpu, features=features, opt=0, jit=True)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    return bytes(machine.emit_object(module))


def _unchecked_nets(cls: type, nets: object = ()) -> tuple:
    """Amaranth asserts the type of every bit of every slice, which is half the time that a chip takes to build."""
    return tuple.__new__(cls, (nets,) if isinstance(nets, _nir.Net) else nets)
