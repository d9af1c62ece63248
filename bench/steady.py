"""The time of a cycle, once a design is built."""

import time
from unittest import mock

import rival
from common import headline, median_of, normal, one_thread

import macgrid
from macgrid.sim import driver
from macgrid.sim.backends import find_backend

_PROBE = 64  # The side of a product that is enough to rule out a slow setting.


class Stopwatch:
    """A design on a back end of its own. Only the simulation is timed: in CPU time, unless it has threads."""

    def __init__(self, design, backend="jit", settings=None):
        clock = time.perf_counter if settings and "--threads" in settings[0] else time.thread_time

        def timed(original):
            class Timed(original):
                def run(simulator, *arguments, **options):
                    start = clock()
                    super().run(*arguments, **options)
                    self.seconds = clock() - start

            return Timed

        simulator = timed(find_backend(backend))
        if simulator.any_ring:
            simulator.any_ring = timed(simulator.any_ring)
        if settings:
            rival.use(settings, simulator)
        self.design, self.backend, self.expected = design, simulator, {}
        start = time.perf_counter()
        self.nanoseconds(1)
        self.build_seconds = time.perf_counter() - start

    def nanoseconds(self, side):
        """Of a cycle, on a cube of this side."""
        a, b = normal(2, side, side)
        with mock.patch.object(driver, "find_backend", return_value=self.backend):
            run = macgrid.matmul(a, b, design=self.design)
        if side not in self.expected:
            self.expected[side] = macgrid.golden.matmul(a, b, arithmetic=self.design.arithmetic).tobytes()
        assert run.d.tobytes() == self.expected[side]
        assert self.design.top != "core" or run.cycles == macgrid.golden.cycles(side, side, side, design=self.design)
        return self.seconds / run.cycles * 1e9


def race(watches, side, rounds):
    return median_of(rounds, {name: lambda watch=watch: watch.nanoseconds(side) for name, watch in watches.items()})


@one_thread
def simulators():
    """The whole core on jit, with one thread, and on Verilator at its fastest: the median of five runs each."""
    print(rival.version())
    for name, size, side in (("int8", 32, 512), ("bf16", 16, 256)):
        design = macgrid.Design(name, size, size)
        watches = {f"Verilator, {x}": Stopwatch(design, "verilator", each) for x, each in rival.FASTEST.items()}
        probes = race(watches, _PROBE, 3)  # On a busy machine, threads that spin are slower by far.
        hopeful = {key: watch for key, watch in watches.items() if probes[key] < 3 * min(probes.values())}
        times = probes | race(hopeful | {"jit": Stopwatch(design)}, side, 5)
        for key, watch in watches.items():
            print(f"{name}, {key}: {times[key]:,.0f} ns a cycle, built in {watch.build_seconds:.0f} s")
        print(f"{name}, jit: {times['jit']:,.0f} ns a cycle")
        ratio = min(times[key] for key in hopeful) / times["jit"]
        headline(f"core, {size}x{size} {name}", ratio, "times Verilator's speed")


@one_thread
def system():
    """The 32x32 INT8 accelerator with its memory, beside the core alone, on 512x512x512: the median of 30 runs each."""
    times = race({top: Stopwatch(macgrid.Design("int8", 32, 32, top=top)) for top in ("core", "accelerator")}, 512, 30)
    print(", ".join(f"{top} {nanoseconds:.0f} ns a cycle" for top, nanoseconds in times.items()))
    headline("accelerator, 32x32 int8", times["core"] / times["accelerator"], "of the core's speed")
