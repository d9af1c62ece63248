"""`macgrid matmul`: simulate a product or run it on a board, and hold it against the golden model."""

import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from macgrid import golden
from macgrid.export.outputs import declare_output, replacing, writing
from macgrid.fpga.board.host import Host
from macgrid.fpga.board.link import open_link
from macgrid.fpga.board.protocol import DEFAULT_BAUD
from macgrid.golden.epilogue import attach
from macgrid.golden.operands import prepare
from macgrid.golden.product import product
from macgrid.sim.backends import BACKENDS
from macgrid.sim.product import simulate
from macgrid.spec.design import describe
from macgrid.spec.epilogue import Epilogue
from macgrid.spec.errors import MacgridError, one_of
from macgrid.spec.memory import Memory, on_bus
from macgrid.study.target import Target

from .accelerator_flags import takes_epilogue, takes_memory
from .board_flags import Baud, DesignFlags, Port, takes_design_flags
from .matmul_report import check_reportable, matmul_page
from .matmul_result import comparison, error_fields, result_lines
from .operands import Sources, takes_sources
from .options import MEMORY_FLAGS, BackendName, Json, Mode, Quantize, Report, check_suffix
from .output import design_fields, memory_fields, memory_line, print_json, print_table, progress_bar, write_array


@takes_sources
@takes_design_flags
@takes_memory
@takes_epilogue
def matmul(
    sources: Sources,
    flags: DesignFlags,
    memory: Memory | None,
    after: Epilogue | None,
    mode: Mode = None,
    quantize: Quantize = None,
    backend: BackendName = "jit",
    waves: Annotated[Path | None, Option(metavar="FILE.vcd", help="Record the waveforms.")] = None,
    port: Port = None,
    baud: Baud = DEFAULT_BAUD,
    out: Annotated[Path | None, Option(metavar="D.npy|D.csv", help="Write the result, in real units.")] = None,
    raw: Annotated[bool, Option("--raw", help="Write what the hardware returned, before any scaling.")] = False,
    page: Report = None,
    json: Json = False,
) -> None:
    """Simulate D = A·B + C, or run it on a board, and check every bit against the golden model."""
    backend = one_of("back end", backend, BACKENDS)
    if port is not None and (backend != "jit" or waves or memory):
        raise MacgridError(f"--backend, --waves, {MEMORY_FLAGS} are for a simulation, and not for --port")
    if port is None and baud != DEFAULT_BAUD:
        raise MacgridError("--baud is for a board; give its --port")
    check_suffix("--out", out, ".npy", ".csv")
    check_suffix("--report", page, ".html", ".htm")
    if page is not None and port is not None:
        raise MacgridError("--report shows a simulation's counters and signals, so it is not for --port")

    if waves is not None:
        declare_output(waves)

    with ExitStack() as stack:
        draft = None if out is None else stack.enter_context(replacing(out))
        page_draft = None if page is None else stack.enter_context(replacing(page))
        host = None if port is None else Host(stack.enter_context(open_link(port, baud)))
        design = flags.design() if host is None else host.design
        arithmetic = (design if host is None else flags.check_against(design)).mode(mode)
        if page is not None:
            check_reportable(design)

        given = sources.read(arithmetic, quantize=quantize is not None)
        scales = {"a_scale": given.a_scale, "b_scale": given.b_scale}
        operands = prepare(given.a, given.b, given.c, arithmetic, quantize, sparse=design.sparse, **scales)
        operands = attach(operands, after)
        connected = None
        if memory is not None and design.traits.has_memory:
            memory = connected = on_bus(memory, design.accelerator.bus_bytes)
        with progress_bar() as show:
            if host is None:
                show(f"building for {backend}", None)
                run, words = simulate(
                    operands, design, backend, memory=memory, waves=waves, progress=partial(show, "simulating")
                )
            else:
                run, words = host.multiply(operands, partial(show, "running on the board"))
            expected = product(operands, partial(show, "checking"))
        if out is not None and draft is not None:
            with writing(out):
                write_array(draft, out.suffix.lower(), run.d if raw else run.values)

        real = given.in_real_units(arithmetic)
        report = design_fields(design) | {"mode": arithmetic.name} | dict(zip("mnk", operands.mnk, strict=True))
        report |= comparison(words, expected, operands.result) | error_fields(*real, given.c, after, run.values)
        report |= {"cycles": run.cycles, "counters": run.counters, "bound": run.bound}
        report["memory"] = memory_fields(connected)
        predictable = not design.traits.has_memory and host is None
        report["predicted_cycles"] = golden.cycles(*operands.mnk, design=design) if predictable else None
        report |= {"utilization": run.utilization, "quantized": operands.quantized, "backend": backend}
        report |= {"wall_seconds": run.seconds, "cycles_per_second": run.cycles / run.seconds}
        if host is not None:
            report |= {"backend": "board", "board": host.description.board, "clock_mhz": host.description.clock_mhz}
            report |= {"port": port, "jobs": host.jobs, "retries": host.link.retries}
        if page_draft is not None:
            target = Target.of(design, arithmetic=arithmetic, memory=memory, backend=backend)
            error = math.inf if report["relative_error"] is None else float(report["relative_error"])
            facts = {"operands": str(sources), "golden model": dict(result_lines(report))["golden"]}
            page_draft.write_text(matmul_page(target, operands, run, real, error, facts), "utf-8")

    if json:
        print_json(report)
    else:
        shown = [memory_line(connected)] if connected and connected.dram else []
        print_table([["design", describe(design)], *shown, *result_lines(report)])
    if not report["matches_golden"]:
        raise Exit(1)
