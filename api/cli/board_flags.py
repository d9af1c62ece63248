"""The flags of the commands in which a board has a say: it sets the design's defaults, or holds a design."""

import inspect
from dataclasses import dataclass, replace
from typing import Annotated, Any

from typer import Option

from macgrid.files.design import array_fields, read_design
from macgrid.fpga.board.boards import BOARDS, Board, find_board
from macgrid.fpga.board.description import settled
from macgrid.spec.chip import Chip
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.design import Design, describe
from macgrid.spec.errors import MacgridError

from .chip_flags import Hardware, hardware_from_flags
from .options import design_from_flags, flags_for

BoardName = Annotated[str, Option("--board", metavar="|".join(BOARDS), help="It sets --top's and --array's defaults.")]
_MOST_BAUD = ", ".join(f"{board.most_baud:,} on {name}" for name, board in BOARDS.items())
Baud = Annotated[int, Option(metavar="N", help=f"The serial line's speed: at most {_MOST_BAUD}.")]
Port = Annotated[str | None, Option(metavar="DEVICE", help="Run on the board at this serial port.")]


@dataclass(frozen=True)
class DesignFlags:
    """The design flags as they were given, before any default."""

    given: dict[str, Any]

    @property
    def fields(self) -> set[str]:
        """Those of `Design` that the flags or their file name."""
        named = {name for name in self.given if name not in ("array", "design")}
        named |= set(array_fields("--array", self.given["array"]) if "array" in self.given else ())
        return named | set(read_design(self.given["design"]) if "design" in self.given else ())

    def design(self, **defaults: Any) -> Design:
        named = self.fields | ({"array"} if self.fields & {"rows", "cols"} else set())
        return design_from_flags(**{name: value for name, value in defaults.items() if name not in named} | self.given)

    def for_board(self, board: Board) -> Design:
        return self.design(top=board.top, array=board.array)

    def check_against(self, held: Design) -> Design:
        """Refuse flags that contradict a board's design. Return it, with only the arithmetics that they name."""
        asked = self.design(top=held.top, array=f"{held.rows}x{held.cols}")
        ours, theirs = settled(asked), settled(held)
        for name in sorted(self.fields):
            if not (set(asked.modes) <= set(held.modes) if name == "arithmetic" else ours[name] == theirs[name]):
                wanted, has = (asked.name, held.name) if name == "arithmetic" else (ours[name], theirs[name])
                raise MacgridError(
                    f"the board holds a {describe(held)}, with {name} {has} and not {wanted}; "
                    "leave the design flags out, or load another bitstream"
                )
        return asked if "arithmetic" in self.fields else held


def check_chip_against(asked: Hardware, held: Chip) -> Chip:
    """Refuse flags that describe other hardware than a board's chip, and return that."""
    asked.require_buildable()
    if asked.chip is None and asked.design != Design():
        raise MacgridError("the board says which chip it holds; leave the design flags out, or add --chip")
    if asked.chip is not None and _settled_hardware(asked.chip) != held.hardware:
        other = "other options" if str(asked.chip) == str(held) else f"a {asked.chip}"
        raise MacgridError(
            f"the board holds a {held}, and the flags ask for {other}; leave them out, or load another bitstream"
        )
    return held


def _settled_hardware(chip: Chip) -> ChipSpec:
    """As a board describes it: with no link, and the default depth of its accumulator worked out."""
    design = replace(chip.design, accumulator_depth=chip.hardware.core.accumulator)
    return replace(chip, design=design, link=None).hardware


def _flags(**flags: Any) -> DesignFlags:
    return DesignFlags({name: value for name, value in flags.items() if value is not None})


vars(_flags)["__signature__"] = inspect.signature(design_from_flags)
takes_design_flags = flags_for("flags", _flags)


Contents = tuple[Board, Design | Chip]


def _contents(board_name: str, **flags: Any) -> Contents:
    board = find_board(board_name)
    design_flags = inspect.signature(design_from_flags).parameters
    given = _flags(**flags).given
    if given.keys() <= design_flags.keys():
        return board, DesignFlags(given).for_board(board)
    hardware = hardware_from_flags(**given)
    hardware.require_buildable()
    assert hardware.chip is not None
    return board, hardware.chip


_BOARD = inspect.Parameter("board_name", inspect.Parameter.KEYWORD_ONLY, default="ulx3s-85f", annotation=BoardName)
vars(_contents)["__signature__"] = inspect.Signature(
    [_BOARD, *inspect.signature(hardware_from_flags).parameters.values()]
)
takes_contents = flags_for("contents", _contents)
"""A board, and the design or the chip to put on it."""
