"""Writes the commands that move tiles, and that compute on tiles in the SRAM."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from macgrid.spec import commands as c
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.formats import Format
from macgrid.spec.registers import Convert

from ..allocation import Staging
from ..encodings import decoded, encoded, loads_signed
from ..expressions import Expression, Input, substitute
from ..masks import Masks
from ..ops import Condition
from ..routines import Routine, definitions, routine
from ..views import Buffer, Role, Shape, View, inverse, memory_order, merge_axes, pick

ALWAYS = c.Guard()


class Emitter:
    def __init__(self, spec: ChipSpec, staging: Staging, masks: Masks) -> None:
        self.spec = spec
        self.staging = staging
        self.masks = masks
        self.commands: list[c.Command] = []
        self._guard = ALWAYS
        self._slots: dict[Routine, int] = {}
        self._free_slot = 0
        self._held: list[Buffer] = []
        self._loaded_count: View | None = None

    def undo(self, first_command: int) -> None:
        del self.commands[first_command:]
        self.staging.taken.clear()
        self._held.clear()
        self._guard = ALWAYS
        self._loaded_count = None
        self._forget_routines()

    @contextmanager
    def guarded(self, guard: c.Guard) -> Iterator[None]:
        self._guard = guard
        yield
        self._guard = ALWAYS

    def guard_for(self, condition: Condition | None) -> c.Guard:
        """Loads its count into the run-time scalar, unless that has it already."""
        if condition is None:
            return ALWAYS
        if condition.count != self._loaded_count:
            staged = self.fetch(condition.count)
            self.commands.append(
                c.Load(mode=c.Mode.SCALAR, size=c.INDEX_BYTES, index=staged.address, pattern=condition.likely)
            )
            self.free(staged)
            self._loaded_count = condition.count
        return c.Guard(c.LOADED_SCALAR, condition.values[0], condition.values[-1])

    def scratch(self, shape: Shape, fmt: Format) -> View:
        """Room in the SRAM, until it is freed."""
        view = View.new(shape, fmt, Role.STAGING)
        self.staging.place(view.buffer)
        return view

    def free(self, *views: View | None) -> None:
        for view in views:
            if view and view.buffer in self.staging.taken and view.buffer not in self._held:
                self.staging.taken.remove(view.buffer)

    @contextmanager
    def holding(self) -> Iterator[Callable[[View], View]]:
        """Gives a `fetch` whose results nothing frees until the end."""
        first = len(self._held)
        views = []

        def hold(view: View) -> View:
            views.append(self.fetch(view))
            self._held.append(views[-1].buffer)
            return views[-1]

        yield hold
        del self._held[first:]
        self.free(*views)

    def landing(self, view: View) -> View:
        """Where its elements are while a unit works on them: where they lie, if that is in the SRAM."""
        if view.buffer.in_sram:
            return view
        distinct = view.compact()
        order = memory_order(distinct)
        staged = self.scratch(pick(distinct.shape, order), view.format).permute(inverse(order))
        strides = (new if old else 0 for new, old in zip(staged.strides, view.strides, strict=True))
        return View(staged.buffer, view.shape, tuple(strides))

    def fetch(self, view: View) -> View:
        """Its `landing`, with its elements."""
        staged = self.landing(view)
        if staged is not view:
            self.move(c.Load, staged.compact(), view.compact())
        return staged

    def put(self, staged: View, view: View) -> None:
        """From its `landing`, which is then free."""
        if staged is not view:
            self.move(c.Store, staged.compact(), view.compact())
            self.free(staged)

    def move(self, kind: type[c.Move], sram: View, memory: View, indices: View | None = None, **indexing: Any) -> None:
        """Between two views of one shape and format. `indices` has that shape too."""
        views = {"sram": sram, "memory": memory} | ({"index": indices} if indices else {})
        order = memory_order(sram)
        loops = merge_axes(pick(sram.shape, order), [pick(view.strides, order) for view in views.values()])
        run = loops.pop()[0] if loops and loops[-1][1] in ((1, 1), (1, 1, 0)) else 1
        loops = [(1, (0,) * len(views))] * (c.LOOPS - len(loops)) + loops
        outer, inner = loops[: -c.LOOPS], loops[-c.LOOPS :]

        fields = {"size": sram.format.stored_bytes(run), "counts": tuple(count for count, _ in inner), **indexing}
        for place, (name, view) in enumerate(views.items()):
            fields[f"{name}_strides"] = tuple(view.in_bytes(strides[place]) for _, strides in inner)
        for offsets in _offsets(outer, len(views)):
            for (name, view), offset in zip(views.items(), offsets, strict=True):
                fields[name] = view.address + view.in_bytes(offset)
            self.commands.append(kind(guard=self._guard, **fields))

    def vector(self, stores: Sequence[tuple[View, Expression]], inputs: Sequence[View]) -> None:
        """Each view gets its expression, in which `Input(n)` is `inputs[n]`. All are in the SRAM, and of one shape."""
        streams: dict[object, View] = {}

        def stream_of(view: View) -> int:
            place = (view.address, view.format.stored_bits, view.strides)  # So a result can replace an input.
            streams.setdefault(place, view)
            return list(streams).index(place)

        def value_of(view: View) -> Expression:
            word = Input(stream_of(view))
            return word if loads_signed(view.format) else decoded(word, view.format)

        loaded = tuple(map(value_of, inputs))
        words = tuple((stream_of(view), encoded(substitute(each, loaded), view.format)) for view, each in stores)
        views = list(streams.values())
        code = routine(words, tuple(view.strides[-1] == 0 for view in views), self.spec.lanes)
        slot = self._slot_of(code)

        *outer_shape, columns = views[0].shape
        loops = merge_axes(outer_shape, [view.strides[:-1] for view in views])
        *outer, planes, rows = sorted([(1, (0,) * len(views))] * 2 + loops, key=lambda loop: loop[0])
        for offsets in _offsets(outer, len(views)):
            located = tuple(
                c.Stream(
                    c.Width.of(view.format),
                    view.address + view.in_bytes(offset),
                    (view.in_bytes(plane_stride), view.in_bytes(row_stride)),
                    loads_signed(view.format),
                )
                for view, offset, plane_stride, row_stride in zip(views, offsets, planes[1], rows[1], strict=True)
            )
            self.commands.append(
                c.Vector(
                    guard=self._guard,
                    planes=planes[0],
                    rows=rows[0],
                    columns=columns,
                    prologue=slot,
                    body=slot + code.body,
                    epilogue=slot + code.epilogue,
                    end=slot + len(code.instructions),
                    streams=located,
                )
            )

    def _slot_of(self, code: Routine) -> int:
        if code not in self._slots:
            if self._free_slot + len(code.instructions) > c.ROUTINE_SLOTS:
                self._forget_routines()
            self._slots[code] = self._free_slot
            self.commands += definitions(code.instructions, self._free_slot, self.spec)
            self._free_slot += len(code.instructions)
        return self._slots[code]

    def _forget_routines(self) -> None:
        self._slots.clear()
        self._free_slot = 0

    def factor(self, side: str, elements: View, scales: View | None = None) -> c.Factor:
        """Of a matrix in the SRAM, as [rows, K]."""
        stored = next(kind for kind, fmt in self.spec.stored_formats(side).items() if fmt == elements.format)
        transposed = elements.shape[1] > 1 and elements.strides[1] != 1
        rows = _rows(elements.permute([1, 0]) if transposed else elements)
        if scales is None:
            return c.Factor(rows, stored, transposed=transposed)
        return c.Factor(rows, stored, _rows(scales), c.Scales.NATIVE)

    def matmul(self, a: c.Factor, b: c.Factor, k: int, addend: View | None, result: View, **fields: Any) -> None:
        m, n = result.shape
        convert: Convert = next(kind for kind, fmt in self.spec.result_formats.items() if fmt == result.format)
        fields |= {"has_c": True, "c": _rows(addend)} if addend else {}
        self.commands.append(
            c.Matmul(guard=self._guard, m=m, n=n, k=k, a=a, b=b, d=_rows(result), convert=convert, **fields)
        )


def _rows(matrix: View) -> c.Rows:
    return c.Rows(matrix.address, matrix.in_bytes(matrix.strides[0]) if matrix.shape[0] > 1 else 0)


def _offsets(loops: Sequence[tuple[int, Shape]], views: int) -> Iterator[list[int]]:
    """For each step of the loops, its offset in each view."""
    for indices in itertools.product(*(range(count) for count, _ in loops)):
        steps = list(zip(indices, loops, strict=True))
        yield [sum(index * strides[view] for index, (_, strides) in steps) for view in range(views)]
