"""Tiles a convolution for the matrix unit, which finds each window's elements by their addresses."""

import itertools
from functools import partial

from macgrid.spec import commands as c

from ..ops import Convolution
from ..views import View, even_spans
from ..windows import Band, Window
from .emitter import Emitter
from .products import Panel, column_spans, holding_constants, most_rows, multiply_rows

_LEAST_BLOCKS = 4  # So that the lanes can work on one block's results while the grid computes another's.
_LEAST_ROWS = 256  # With fewer in a block, reading the weights again would cost more than that gains.


def lower_convolution(emitter: Emitter, op: Convolution, budget: int) -> None:
    assert op.b.weights is not None
    bands, k_spans = op.patches.bands, op.b.weights.spans
    blocks = list(itertools.product(range(op.target.shape[0]), *_blocks(emitter, op, budget)))
    with holding_constants(emitter, op, budget, is_reused=len(blocks) > 1 or len(bands) > 1) as held:
        for number, lines, places in blocks:
            image, y, x = op.a.elements.at([number]), op.patches.y.only(lines), op.patches.x.only(places)
            target = op.target.at([number]).tile([lines, places, range(op.patches.filters)])
            rows = target.reshape((len(lines) * len(places), op.patches.filters))
            assert rows is not None
            with emitter.holding() as hold:
                if not image.buffer.in_sram:
                    image, y, x = _covered(image, y, x)
                    image = hold(image)
                for band in bands:
                    n_spans = column_spans(emitter, op, rows.shape[0], band.filters, k_spans, budget)
                    multiply_rows(emitter, held, partial(_panel, op, image, y, x, band), rows, n_spans, k_spans)


def _blocks(emitter: Emitter, op: Convolution, budget: int) -> tuple[list[range], list[range]]:
    """Spans of the result's y and x. A block is whole lines, or a part of one, and what it covers fits a tile."""
    assert op.b.weights is not None
    patches, images = op.patches, op.a.elements
    most = most_rows(emitter, op, len(patches.bands[0].filters), op.b.weights.spans, budget)

    def fits(lines: int, places: int) -> bool:
        y, x = patches.y._replace(count=lines), patches.x._replace(count=places)
        pixels = min(y.reach, images.shape[1]) * min(x.reach, images.shape[2])
        return images.buffer.in_sram or images.in_bytes(pixels * patches.channels) <= budget

    height, width = patches.y.count, patches.x.count
    most = min(most, max(_LEAST_ROWS, -(-height // _LEAST_BLOCKS) * width))
    lines = next((count for count in range(min(height, most // width), 0, -1) if fits(count, width)), 0)
    places = width if lines else next((count for count in range(min(width, most), 0, -1) if fits(1, count)), 1)
    return even_spans(height, lines), even_spans(width, places)


def _covered(image: View, y: Window, x: Window) -> tuple[View, Window, Window]:
    """The part of the image that the windows reach, and the same windows on that part. It has a pixel at least."""
    height, width, channels = image.shape
    lines, places = y.covers(height) or range(1), x.covers(width) or range(1)
    part = image.tile([lines, places, range(channels)])
    return part, y._replace(before=y.before + lines.start), x._replace(before=x.before + places.start)


def _panel(op: Convolution, image: View, y: Window, x: Window, band: Band, span: range) -> Panel:
    patches, in_bytes = op.patches, image.in_bytes
    height, width, channels = image.shape
    line, pixel = in_bytes(width * channels), in_bytes(channels)
    first_run, in_run = divmod(span.start, patches.room)
    first_line, in_line = divmod(first_run, patches.runs)
    # A last band may have fewer channels. It still takes as many tiles, so it reads on, and meets weights of zero.
    run = min(len(span), max(patches.run(band), patches.room - patches.tile_k + 1) - in_run)

    y_start = (first_line * y.dilation - y.before) * line
    x_start = (in_line * x.dilation - x.before) * pixel + in_bytes(band.channels.start + in_run)
    y_skip, x_skip = max(0, y_start), max(0, x_start)
    extent = (height * line - y_skip, line - x_skip)
    fill = op.fill % 256
    if min(extent) <= 0:  # All is padding.
        return Panel(c.Factor(), c.Window(before=(1, 0), fill=fill), [])
    window = c.Window(
        width=x.count,
        line_pitch=y.stride * line if y.count > 1 else 0,
        run=in_bytes(run),
        runs=patches.runs,
        run_pitch=x.dilation * pixel,
        run_line_pitch=y.dilation * line,
        before=(y_skip - y_start, x_skip - x_start),
        extent=extent,
        fill=fill,
    )
    return Panel(c.Factor(c.Rows(image.address + y_skip + x_skip, x.stride * pixel)), window, [])
