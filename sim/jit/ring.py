"""Steps the copies of one compiled bench as `bench.ring.Ring` defines them, a window at a time.

No copy hears from another within a window, so its copies may run in any order, on any threads. A link is a circular
buffer with a row for each cycle, which the sender writes `latency` rows ahead of the receiver.
"""

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np

from ..bench.base import DIRECTIONS, Bench, Words
from ..bench.ring import window
from ..cores import Allowance
from .layout import LINE, Layout
from .logic import BUFFERS
from .program import Library, Machine, Program
from .team import IDLE, Team

_CONTROL = ("run", "count", "latency", "window", "row_mask", "cycle", "end")
"""What all copies share, a word each. The round that is under way is from `cycle` to just before `end`."""
_COPY = (*BUFFERS, *(f"{direction}_{side}" for direction in DIRECTIONS for side in ("in", "out")), "done", "halt")
"""A word each for a copy: the addresses of its buffers and its links' rows, and the flags that it has ever raised."""
_COPY_WORDS = 2 * LINE // 8


class RingProgram:
    """A compiled bench, and the function `ring(copies, control, cycles)`, which says whether the ring has ended."""

    def __init__(self, bench: Bench) -> None:
        self.program = Program(bench)
        self.control = Layout()
        self.control.reserve(0, 8 * len(_CONTROL))
        self.team = Team("copy", 0, self.control)  # A run adds the room for its tasks.
        self.library = Library(self._copy() + _ring() + self.team.functions() + IDLE, self.program.host, [self.team])
        self.advance = self.library.function("ring", ctypes.c_int64, pointers=2, integers=1)

    def _copy(self) -> str:
        step = self.program.step
        receives: list[str] = []
        sends: list[str] = []
        for port, place in step.links.items():
            is_input = port.endswith("_in")
            lines, row = (receives, "%due") if is_input else (sends, "%sent")
            word = f"[{len(place) // 8} x i64]"
            lines.append(f"%{port}.row = getelementptr {word}, ptr %{port}, i64 {row}")
            lines.append(f"%{port}.edge = getelementptr i8, ptr %edges, i64 {place.start}")
            source, target = ("row", "edge") if is_input else ("edge", "row")
            lines.append(f"%{port}.word = load {word}, ptr %{port}.{source}")
            lines.append(f"store {word} %{port}.word, ptr %{port}.{target}")
        for flag in ("done", "halt"):
            sends.append(f"%{flag}.register = getelementptr i8, ptr %second, i64 {step.flags[flag]}")
            sends.append(f"%{flag}.bit = load i1, ptr %{flag}.register")
            sends.append(f"br i1 %{flag}.bit, label %{flag}.raised, label %{flag}.past\n{flag}.raised:")
            sends.append(f"store i64 1, ptr %{flag}.at\nbr label %{flag}.past\n{flag}.past:")
        receiving, sending = "\n".join(receives), "\n".join(sends)
        return f"""
define internal void @copy(ptr %copies, ptr %control, i64 %number) {{
entry:
  %own = getelementptr [{_COPY_WORDS} x i64], ptr %copies, i64 %number
  {_loads("%own", _COPY, "ptr")}
  {_loads("%control", _CONTROL, "i64")}
  %function = inttoptr i64 %run to ptr
  br label %step
step:
  %time = phi i64 [%cycle, %entry], [%later, %on]
  %is_odd = trunc i64 %time to i1
  %first = select i1 %is_odd, ptr %next, ptr %now
  %second = select i1 %is_odd, ptr %now, ptr %next
  %due = and i64 %time, %row_mask
  {receiving}
  call i64 %function(ptr %first, ptr %second, ptr %memories, ptr %planes, ptr %edges, ptr %hosts, i64 1)
  %resets = icmp eq i64 %time, 0
  br i1 %resets, label %on, label %send
send:
  %arrival = add i64 %time, %latency
  %sent = and i64 %arrival, %row_mask
  {sending}
  br label %on
on:
  %later = add i64 %time, 1
  %more = icmp ult i64 %later, %end
  br i1 %more, label %step, label %exit
exit:
  ret void
}}
"""


def _ring() -> str:
    """The reset is a round of its own, and the windows start after it."""
    return f"""
define i64 @ring(ptr %copies, ptr %control, i64 %cycles) {{
entry:
  {_loads("%control", _CONTROL, "i64")}
  %stop = add i64 %cycle, %cycles
  %spare = sub i64 %window, 1
  br label %round
round:
  %start = phi i64 [%cycle, %entry], [%until, %on]
  %rounded = add i64 %start, %spare
  %excess = urem i64 %rounded, %window
  %last = sub i64 %rounded, %excess
  %boundary = add i64 %last, 1
  %until = call i64 @llvm.umin.i64(i64 %boundary, i64 %stop)
  store i64 %until, ptr %end.at
  call void @copy_shared(ptr %copies, ptr %control, i64 %count)
  store i64 %until, ptr %cycle.at
  %is_whole = icmp eq i64 %until, %boundary
  br i1 %is_whole, label %ask, label %on
ask:
  %number = phi i64 [0, %round], [%after, %ask]
  %all_before = phi i64 [1, %round], [%all_done, %ask]
  %any_before = phi i64 [0, %round], [%any_halts, %ask]
  %own = getelementptr [{_COPY_WORDS} x i64], ptr %copies, i64 %number
  {_loads("%own", _COPY, "i64")}
  %all_done = and i64 %all_before, %done
  %any_halts = or i64 %any_before, %halt
  %after = add i64 %number, 1
  %more = icmp ult i64 %after, %count
  br i1 %more, label %ask, label %judge
judge:
  %either = or i64 %all_done, %any_halts
  %ends = trunc i64 %either to i1
  br i1 %ends, label %ended, label %on
on:
  %goes = icmp ult i64 %until, %stop
  br i1 %goes, label %round, label %paused
ended:
  ret i64 1
paused:
  ret i64 0
}}
"""


def _loads(record: str, names: Sequence[str], kind: str) -> str:
    """`%NAME` and its address `%NAME.at`, for each word of the record."""
    return "\n".join(
        f"%{name}.at = getelementptr i64, ptr {record}, i64 {at}\n%{name} = load {kind}, ptr %{name}.at"
        for at, name in enumerate(names)
    )


class RingMachine:
    """One run of a ring, from power-up."""

    def __init__(self, ring: RingProgram, arrays: Sequence[Mapping[str, Words]], latency: int) -> None:
        self._ring, count = ring, len(arrays)
        self._machines = [Machine(ring.program, own) for own in arrays]
        self._allowance = Allowance()
        self._work = ring.program.step.work * window(count, latency)
        rows = 1 << (latency + window(count, latency)).bit_length()
        links = ring.program.step.links
        self._lines = {
            (direction, number): np.zeros((rows, len(links.get(f"{direction}_out", ()))), np.uint8)
            for direction in DIRECTIONS
            for number in range(count)
        }

        copies, control = Layout(), Layout()
        copies.reserve(64, count * _COPY_WORDS)
        control.embed(ring.control)
        control.reserve(0, count * LINE)
        self._copies, self._control = copies.allocate(), control.allocate()
        for number, machine in enumerate(self._machines):
            buffers = dict(machine.buffers)
            for direction, hop in DIRECTIONS.items():
                buffers[f"{direction}_out"] = self._lines[direction, number]
                buffers[f"{direction}_in"] = self._lines[direction, (number - hop) % count]
            own = self._copies.view(np.uint64)[number * _COPY_WORDS :]
            for name, buffer in buffers.items():
                own[_COPY.index(name)] = buffer.ctypes.data
        run = ctypes.cast(ring.program.run, ctypes.c_void_p).value or 0
        settings = {"run": run, "count": count, "latency": latency, "window": window(count, latency)}
        for name, value in (settings | {"row_mask": rows - 1}).items():
            self._control.view(np.uint64)[_CONTROL.index(name)] = value

    def advance(self, cycles: int) -> bool:
        """Run up to `cycles` cycles, and say whether the ring has ended.

        A thread for each copy comes first, and any more go to what is in the copies.
        """
        ring, count = self._ring, len(self._machines)
        with self._allowance.slice() as threads:
            outer = ring.team.helpers(self._copies, self._control, count, threads, self._work)
            inner = (x for each in self._machines for x in ring.program.step.helpers(each.buffers, threads // count))
            with ring.library.helped_by(outer), ring.program.library.helped_by(inner):
                return bool(ring.advance(self._copies.ctypes.data, self._control.ctypes.data, cycles))
