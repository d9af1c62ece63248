"""The processor that the code is built for."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from macgrid.spec.errors import MacgridError

CPU = "MACGRID_CPU"

# LLVM has no query for a processor's vector width, but the registers that it picks for this function tell.
_WIDE_ADDITION = """
define <64 x i8> @add(<64 x i8> %x, <64 x i8> %y) "min-legal-vector-width"="512" "prefer-vector-width"="512" {
  %sum = add <64 x i8> %x, %y
  ret <64 x i8> %sum
}
"""
_TRY_A_NAME = """
import sys, llvmlite.binding as llvm
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(cpu=sys.argv[1])
machine.emit_object(llvm.parse_assembly("define void @nothing() { ret void }"))
"""


@dataclass(frozen=True)
class Host:
    """LLVM's names for a processor, and any changes to its features: each with a plus or a minus, between commas."""

    triple: str
    cpu: str
    features: str = ""

    @classmethod
    def this(cls) -> "Host":
        """The processor that `MACGRID_CPU` names, or else the one that runs this process."""
        name = os.environ.get(CPU, "").strip().lower()
        return cls.named(name) if name else cls.native()

    @classmethod
    @cache
    def native(cls) -> "Host":
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # Some systems do not tell, and the processor's name then stands for them.
            features = ""
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @classmethod
    @cache
    def named(cls, cpu: str) -> "Host":
        """A processor whose code can run here. Its vectors must fit, and other features that we lack are left out."""
        native = cls.native()
        # LLVM ends the process at a name that it cannot use, so another process tries it.
        trial = subprocess.run([sys.executable, "-c", _TRY_A_NAME, cpu], capture_output=True, check=False)
        if trial.returncode or b"processor" in trial.stderr:
            raise MacgridError(
                f"{CPU} is {cpu!r}, which LLVM does not know as a processor for {native.triple}; "
                f"give a name such as {native.cpu}, or unset it"
            )
        host = cls(native.triple, cpu)
        if host.vector_bits > native.vector_bits:
            raise MacgridError(
                f"{CPU} is {cpu}, whose {host.vector_bits}-bit vectors this {native.cpu} cannot run; "
                "choose an older processor, or unset it"
            )
        lacking = [feature for feature in native.features.split(",") if feature.startswith("-")]
        return replace(host, features=",".join(lacking))

    @property
    def vector_bits(self) -> int:
        """The width of the registers that can add bytes."""
        return _vector_bits(self)

    @property
    def has_masks(self) -> bool:
        """Whether there are registers with a bit for each lane, as AVX-512 has."""
        return self.vector_bits == 512

    @property
    def lanes(self) -> int:
        """The cells in a vector. Most of their values are narrow, so this fills a register with bytes."""
        return min(self.vector_bits // 8, 32)

    def without_avx512(self) -> "Host":
        return replace(self, features=f"{self.features},-avx512f")  # The rest of AVX-512 and AVX10 need it.

    def machine(self) -> llvm.TargetMachine:
        features = self.features
        if self.triple.startswith("x86"):
            # Gathering is slower than loading one by one, which LLVM does not believe of every processor.
            features += ",+prefer-no-gather,+prefer-no-scatter"
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.cpu, features=features, opt=2, jit=True)


@cache
def _vector_bits(host: Host) -> int:
    assembly = host.machine().emit_assembly(llvm.parse_assembly(_WIDE_ADDITION, llvm.create_context()))
    additions = "".join(line for line in assembly.splitlines() if "paddb" in line)
    if "zmm" in additions:
        return 512
    return 256 if "ymm" in additions else 128
