"""When a weight-stationary core takes its vectors, given a DMA that may keep it waiting."""

from collections import deque
from collections.abc import Sequence

from macgrid.spec.arrays import ArraySpec

from .core import ceil_div
from .dma import READ_AHEAD, Dma, Timing, last_few
from .tasks import Step


def weight_stationary(steps: Sequence[Step], array: ArraySpec, dma: Dma) -> Timing:
    """A task is passes of tiles, one for each K tile. A tile's weights load while the tile before it computes."""
    cols, round_trip = array.cols, array.latency
    last_pass = last_tile = end = 0.0
    fetched = deque([dma.fetch(steps[0].task, True, True)])
    for number, (task, first_k, last_k) in enumerate(steps):
        fetched += (dma.fetch(each.task, each.first_k, each.first_k) for each in steps[number + 1 : number + 2])
        ready = dma.wait_for_operands(fetched.popleft(), end)
        m, tiles, passes = task.m, ceil_div(task.n, cols), ceil_div(task.k, array.tile_k)
        tile = max(m, cols)
        period = max(tiles * tile, round_trip)
        load = max(ready, last_tile)
        start = max(load + cols, end, 0 if first_k else last_pass + round_trip)

        last_pass = start + (passes - 1) * period
        last_tile = last_pass + (tiles - 1) * tile
        stall = 0.0
        if last_k:
            whole, last = task.whole_tiles, task.last_tile
            dma.write(last_pass, last_tile - tile + m - 1, m * whole.count, float(whole.beats), whole.cycles)
            dma.write(last_tile, last_tile + m - 1, m, float(last.beats), last.cycles)
            stall = dma.wait_for_room(last_tile + m - 1)
            last_tile += stall
        end = last_tile + m

        # When tiles start, by their number. The one before the first stands for the first one's load.
        starts = {
            at: (load if at < 0 else start + at // tiles * period + at % tiles * tile) + stall
            for at in range(-1 + max(0, passes * tiles - READ_AHEAD - 1), passes * tiles)
        }
        taken = {
            "a": [starts[at] + row for at, row in last_few(passes * tiles, m)],
            "b": [starts[at - 1] + column for at, column in last_few(passes * tiles, cols)],
        }
        if first_k:
            taken["c"] = [start + at * tile + row for at, row in last_few(tiles, m)]
        if last_k:
            taken["d"] = [time + round_trip for time in taken["a"][-m * tiles :]]
        for name, times in taken.items():
            dma.take(name, times)
            dma.release(name)
    return dma.finish(end)
