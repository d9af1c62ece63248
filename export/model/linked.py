"""What an export needs to know of a compiled model."""

from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.commands import COMMAND_BYTES

IMAGE_HEADER_BYTES = 128  # So the weights are as well aligned as the image.


@dataclass(frozen=True)
class Tensor:
    """An input or an output. The `example` has the shape and the type that it has in memory.

    A quantised one stands for `scale` · (element − `zero_point`). An input that `is_built_in` decided a shape, and
    can have no other value than the example.
    """

    name: str
    address: int
    example: Array
    scale: float | None = None
    zero_point: int | None = None
    is_built_in: bool = False

    @property
    def octets(self) -> Array:
        return np.frombuffer(self.example.tobytes(), np.uint8)

    @property
    def span(self) -> slice:
        return slice(self.address, self.address + self.example.nbytes)


@dataclass(frozen=True)
class Linked:
    """A program that is linked at address 0, with the bytes of `memory` before its first run.

    The `weights` come first and never change. The `states` follow them, and last from run to run. The `code` comes
    last. The examples of the outputs are what the first run makes of those of the inputs, in about `cycles`.
    """

    name: str
    memory: Array
    weights: range
    states: range
    code: range
    inputs: list[Tensor]
    outputs: list[Tensor]
    cycles: int

    @property
    def commands(self) -> int:
        """Of all cores together."""
        return len(self.code) // COMMAND_BYTES

    @property
    def image_bytes(self) -> int:
        return IMAGE_HEADER_BYTES + len(self.weights) + len(self.states) + len(self.code)

    @property
    def arena_bytes(self) -> int:
        """All that follows the weights, and room to align it for the commands."""
        return self.code.stop - self.weights.stop + COMMAND_BYTES - 1
