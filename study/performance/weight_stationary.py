"""When a weight-stationary core takes its vectors, given a DMA that may keep it waiting."""

from collections import deque
from collections.abc import Sequence

from macgrid.spec.arrays import ArraySpec

from .constants import LAST_VECTORS
from .core import ceil_div
from .dma import Dma, Fetch, Timing, last_few
from .tasks import ScheduledTask


def weight_stationary(schedule: Sequence[ScheduledTask], array: ArraySpec, dma: Dma) -> Timing:
    """A task makes a *pass* over its tiles of N for each tile of K, and every row of its A meets each of those tiles.

    A tile's weights load, a column a cycle, while the tile before it computes. A pass adds to the sums of the pass
    before, so it starts at least a round trip after that one did.
    """
    cols = array.cols
    round_trip = array.latency

    def fetch(scheduled: ScheduledTask) -> Fetch:
        """All the tasks of a block are one job of this core."""
        return dma.fetch(scheduled.task, first_k=scheduled.first_k, starts_core_job=scheduled.first_k)

    # For the latest task: when its last pass and its last tile started, and when it ended.
    last_pass = 0.0
    last_tile = 0.0
    end = 0.0
    fetches = deque([fetch(schedule[0])])
    for number, (task, first_k, last_k) in enumerate(schedule):
        if number + 1 < len(schedule):
            fetches.append(fetch(schedule[number + 1]))
        operands_ready = dma.wait_for_operands(fetches.popleft(), end)

        rows = task.m
        n_tiles = ceil_div(task.n, cols)
        passes = ceil_div(task.k, array.tile_k)
        tile_cycles = max(rows, cols)
        pass_cycles = max(n_tiles * tile_cycles, round_trip)

        first_load = max(operands_ready, last_tile)
        sums_ready = 0 if first_k else last_pass + round_trip
        start = max(first_load + cols, end, sums_ready)
        last_pass = start + (passes - 1) * pass_cycles
        last_tile = last_pass + (n_tiles - 1) * tile_cycles

        stall = 0.0
        if last_k:  # The last pass gives D.
            whole = task.whole_tiles
            last_whole_row = last_tile - tile_cycles + rows - 1
            dma.write(last_pass, last_whole_row, rows * whole.count, float(whole.beats), whole.cycles)
            last_row = last_tile + rows - 1
            dma.write(last_tile, last_row, rows, float(task.last_tile.beats), task.last_tile.cycles)
            stall = dma.wait_for_room(last_row)
            last_tile += stall
        end = last_tile + rows

        # When the last few tiles start, by their number in the task. Each loads when the one before it starts.
        tiles = passes * n_tiles
        starts = {-1: first_load + stall}
        for tile in range(max(0, tiles - LAST_VECTORS - 1), tiles):
            k_tile, n_tile = divmod(tile, n_tiles)
            starts[tile] = start + k_tile * pass_cycles + n_tile * tile_cycles + stall

        taken = {
            "a": [starts[tile] + row for tile, row in last_few(tiles, rows)],
            "b": [starts[tile - 1] + column for tile, column in last_few(tiles, cols)],
        }
        if first_k:  # The first pass takes C.
            taken["c"] = [start + n_tile * tile_cycles + row for n_tile, row in last_few(n_tiles, rows)]
        if last_k:
            in_last_pass = taken["a"][-rows * n_tiles :]
            taken["d"] = [time + round_trip for time in in_last_pass]
        for name, times in taken.items():
            dma.take(name, times)
            dma.release(name)
    return dma.finish(end)
