"""From LLVM's text to an object file, around the faults that LLVM is known to have."""

import re

import llvmlite.binding as llvm

from .host import Host

RECIPE = 2
"""Raise this when the code here changes, so that no cache holds its old results."""

# LLVM 22.1 turns some AVX-512 masks into a VMOVMSK and gets wrong bits (its bugs 191304 and 198197). No switch stops
# that, but it is rare. So code that has this instruction, or bytes that look like it, is compiled again for AVX2.
_VMOVMSK = re.compile(
    rb"(\xc5|\xc4[\x01\x21\x41\x61\x81\xa1\xc1\xe1])[\x78\x79\x7c\x7d\xf8\xf9\xfc\xfd][\x50\xd7][\xc0-\xff]"
)


def compile_module(text: str, host: Host) -> bytes:
    """An object file. It comes only from a module that LLVM's verifier has passed."""
    machine = host.machine()
    try:
        module = _optimized(text, machine, slp_vectorizer=True)
    except RuntimeError:  # That pass is worth a third of the speed, but at times uses a value before it is made.
        module = _optimized(text, machine, slp_vectorizer=False)
    code = bytes(machine.emit_object(module))
    if host.has_masks and _VMOVMSK.search(code):
        return compile_module(text, host.without_avx512())
    return code


def _optimized(text: str, machine: llvm.TargetMachine, *, slp_vectorizer: bool) -> llvm.ModuleRef:
    """Raises RuntimeError if the module is invalid, before the passes or after them."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = False
    options.loop_vectorization = False
    options.loop_interleaving = False
    options.slp_vectorization = slp_vectorizer
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    module.verify()
    return module
