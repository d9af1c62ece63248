"""Tiles a convolution for the matrix unit, which finds each window's elements by their addresses."""

import itertools
from collections.abc import Sequence
from functools import partial

from macgrid.spec import commands as c

from ..ops import Convolution
from ..views import View, even_spans
from ..windows import Band, Part, Window
from .emitter import Emitter
from .products import Panel, column_spans, holding_constants, most_rows, multiply_rows

_LEAST_BLOCKS = 4  # So that the lanes can work on one block's results while the grid computes another's.
_LEAST_ROWS = 256  # With fewer in a block, reading the weights again would cost more than that gains.


def lower_convolution(emitter: Emitter, op: Convolution, budget: int) -> None:
    """If the images lie in memory, a block fetches all that its windows cover, or else each command its own part."""
    assert op.b.weights is not None
    patches, images, k_spans = op.patches, op.a.elements, op.b.weights.spans
    fits_whole = images.in_bytes(patches.covered(patches.whole, 1, patches.few_places)) <= budget
    parts = [patches.whole] if fits_whole else [patches.part(patches.bands[0], span) for span in k_spans]
    blocks = list(itertools.product(range(images.shape[0]), *_blocks(emitter, op, parts, budget)))
    with holding_constants(emitter, op, budget, is_reused=len(blocks) > 1 or len(patches.bands) > 1) as held:
        for number, lines, places in blocks:
            image, y, x = images.at([number]), patches.y.only(lines), patches.x.only(places)
            target = op.target.at([number]).tile([lines, places, range(patches.filters)])
            rows = target.reshape((len(lines) * len(places), patches.filters))
            assert rows is not None
            with emitter.holding() as hold:
                if fits_whole and not image.buffer.in_sram:
                    image, y, x = _covered(image, y, x)
                    image = hold(image)
                for band in patches.bands:
                    n_spans = column_spans(emitter, op, rows.shape[0], band.filters, k_spans, budget)
                    multiply_rows(
                        emitter, held, partial(_panel, emitter, op, image, y, x, band), rows, n_spans, k_spans
                    )


def _blocks(emitter: Emitter, op: Convolution, parts: Sequence[Part], budget: int) -> tuple[list[range], list[range]]:
    """Spans of the result's y and x. A block is whole lines, or a part of one, and each part of it fits a tile."""
    assert op.b.weights is not None
    patches, images = op.patches, op.a.elements
    height, width = patches.y.count, patches.x.count
    most = most_rows(emitter, op, len(patches.bands[0].filters), op.b.weights.spans, budget)
    most = min(most, max(_LEAST_ROWS, -(-height // _LEAST_BLOCKS) * width))

    def fits(lines: int, places: int) -> bool:
        sizes = (images.in_bytes(patches.covered(part, lines, places)) for part in parts)
        return images.buffer.in_sram or all(size <= budget for size in sizes)

    lines = next((count for count in range(min(height, most // width), 0, -1) if fits(count, width)), 0)
    places = width if lines else next((count for count in range(min(width, most), 0, -1) if fits(1, count)), 1)
    return even_spans(height, lines), even_spans(width, places)


def _covered(image: View, y: Window, x: Window) -> tuple[View, Window, Window]:
    """The part of the image that the windows reach, and the same windows on that part. It has a pixel at least."""
    height, width, channels = image.shape
    lines, places = y.covers(height) or range(1), x.covers(width) or range(1)
    part = image.tile([lines, places, range(channels)])
    return part, y._replace(before=y.before + lines.start), x._replace(before=x.before + places.start)


def _panel(emitter: Emitter, op: Convolution, image: View, y: Window, x: Window, band: Band, span: range) -> Panel:
    patches, in_bytes = op.patches, image.in_bytes
    part, in_run = patches.part(band, span), span.start % patches.room
    y, x = y.only_taps(part.y), x.only_taps(part.x)
    first = in_run if patches.pixels_follow else part.channels.start  # The run's first element, within its pixel.
    if not image.buffer.in_sram:
        image, y, x = _covered(image.narrow(2, part.channels.start, len(part.channels)), y, x)
        image = emitter.fetch(image)
        first -= part.channels.start

    height, width, channels = image.shape
    line, pixel = in_bytes(width * channels), in_bytes(channels)
    y_start, x_start = -y.before * line, -x.before * pixel + in_bytes(first)
    y_skip, x_skip = max(0, y_start), max(0, x_start)
    extent = (height * line - y_skip, line - x_skip)
    fill = op.fill % 256
    if min(extent) <= 0 or not (y.covers(height) and x.covers(width)):  # All is padding.
        return Panel(c.Factor(), c.Window(before=(1, 0), fill=fill), [image])

    # A last band may have fewer channels. It still takes as many tiles, so it reads on, and meets weights of zero.
    run = min(len(span), max(patches.run(band), patches.room - patches.tile_k + 1) - in_run)
    window = c.Window(
        width=x.count,
        line_pitch=y.stride * line * (y.count > 1),
        run=in_bytes(run),
        runs=patches.runs,
        run_pitch=x.dilation * pixel * (x.size > 1),
        run_line_pitch=y.dilation * line * (y.size > 1),
        before=(y_skip - y_start, x_skip - x_start),
        extent=extent,
        fill=fill,
    )
    rows = c.Rows(image.address + y_skip + x_skip, x.stride * pixel * (x.count > 1))
    return Panel(c.Factor(rows), window, [image])
