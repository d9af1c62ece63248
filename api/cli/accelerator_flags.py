"""The flags of a run on the accelerator: its memory and its epilogue."""

from typing import Annotated, Any

from typer import Option

from macgrid.files import read_array
from macgrid.spec.epilogue import Epilogue
from macgrid.spec.errors import MacgridError
from macgrid.spec.memory import Memory

from .options import flags_for, memory_arguments_from_flags


@flags_for("arguments", memory_arguments_from_flags)
def _memory(arguments: dict[str, Any]) -> Memory | None:
    return Memory(**arguments) if arguments else None


def _epilogue(
    relu: Annotated[bool, Option("--relu", help="Epilogue: nothing below zero.")] = False,
    clamp: Annotated[str | None, Option(metavar="LOW,HIGH", help="Epilogue: clamp the results.")] = None,
    convert: Annotated[str | None, Option(metavar="fp16|bf16|int8", help="Epilogue: the format of D.")] = None,
    multiplier: Annotated[str | None, Option(metavar="X|FILE", help="For int8: one, or one per column.")] = None,
    zero_point: Annotated[int, Option(metavar="Z", help="For int8: D's zero point.")] = 0,
    a_zero_point: Annotated[int, Option(metavar="Z", help="A's zero point.")] = 0,
    b_zero_point: Annotated[int, Option(metavar="Z", help="B's zero point.")] = 0,
) -> Epilogue | None:
    try:
        low, high = (0, 0) if clamp is None else map(float, clamp.split(","))
    except ValueError:
        raise MacgridError(f"--clamp takes LOW,HIGH, as in 0,6, not {clamp!r}") from None
    try:
        multipliers: object = None if multiplier is None else float(multiplier)
    except ValueError:
        multipliers = read_array(str(multiplier))
    zero_points = {"zero_point": zero_point, "a_zero_point": a_zero_point, "b_zero_point": b_zero_point}
    bounds = None if clamp is None else (low, high)
    epilogue = Epilogue(relu=relu, clamp=bounds, output=convert, multiplier=multipliers, **zero_points)
    return None if epilogue == Epilogue() else epilogue


takes_memory = flags_for("memory", _memory)
takes_epilogue = flags_for("after", _epilogue)  # The design has a flag named `epilogue`.
