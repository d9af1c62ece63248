"""Skips the cycles of a copy that only waits.

A copy is *quiet* while its inputs and outputs stay the same, and it writes no large memory. If the rest of its state
then comes round again, it will go on doing so until an input changes. So it sleeps, and on waking it runs only the
cycles that it missed of the last period. Pointers that never stop, as in a delay line, are thus no obstacle.
"""

from collections.abc import Sequence

from .layout import LINE, Layout

_FIRST_LOOK = 32  # Quiet cycles. A snapshot is taken then, and each time that they have doubled: Brent's algorithm.
_COUNTERS = ("quiet", "period", "missed")

LINE_ROUTINES = f"""
define internal i1 @same(ptr %x, ptr %y, i64 %bytes) {{
entry:
  br label %next
next:
  %at = phi i64 [0, %entry], [%after, %line]
  %ended = icmp uge i64 %at, %bytes
  br i1 %ended, label %end, label %line
line:
  %p = getelementptr i8, ptr %x, i64 %at
  %q = getelementptr i8, ptr %y, i64 %at
  %a = load <8 x i64>, ptr %p, align 8
  %b = load <8 x i64>, ptr %q, align 8
  %changes = xor <8 x i64> %a, %b
  %any = call i64 @llvm.vector.reduce.or.v8i64(<8 x i64> %changes)
  %equal = icmp eq i64 %any, 0
  %after = add i64 %at, {LINE}
  br i1 %equal, label %next, label %end
end:
  ret i1 %ended
}}
define internal void @move(ptr %to, ptr %from, i64 %bytes) {{
entry:
  br label %next
next:
  %at = phi i64 [0, %entry], [%after, %line]
  %ended = icmp uge i64 %at, %bytes
  br i1 %ended, label %end, label %line
line:
  %p = getelementptr i8, ptr %from, i64 %at
  %q = getelementptr i8, ptr %to, i64 %at
  %a = load <8 x i64>, ptr %p, align 8
  store <8 x i64> %a, ptr %q, align 8
  %after = add i64 %at, {LINE}
  br label %next
end:
  ret void
}}
"""
"""Compare and copy whole cache lines. A module with any copies needs them once."""


class Sleep:
    """For the copies of `name`, each of which is a block of memory that `NAME_cycle(block)` clocks.

    `state` is the bytes that must repeat: first those from `NAME_now(block)` on, and then parts of the block. They are
    compared an even number of cycles apart, since the two buffers of registers may differ in their padding.

    `NAME_dozes(block, stirred)` comes before a cycle, and says whether to skip it. `NAME_watch(block, stirred)` comes
    after one, and says whether the copy has fallen asleep.
    """

    def __init__(self, name: str, state: Sequence[range], block: Layout) -> None:
        self._name = name
        self._counters = {counter: block.reserve(0, 8) for counter in _COUNTERS}
        self._snapshots = [(part, block.reserve(0, len(part) + LINE)) for part in state]

    def functions(self) -> str:
        name = self._name
        counters = "\n".join(f"%{x}.at = getelementptr i8, ptr %block, i64 {at}" for x, at in self._counters.items())
        places, comparisons, moves = [], [], []
        for number, (part, snapshot) in enumerate(self._snapshots):
            base = "%block" if number else "%now"
            places.append(f"%part{number} = getelementptr i8, ptr {base}, i64 {part.start}")
            places.append(f"%old{number} = getelementptr i8, ptr %block, i64 {snapshot}")
            arguments = f"ptr %old{number}, ptr %part{number}, i64 {len(part)}"
            comparisons.append(f"compare{number}:\n%same{number} = call i1 @same({arguments})")
            comparisons.append(f"br i1 %same{number}, label %compare{number + 1}, label %differs")
            moves.append(f"call void @move({arguments})")
        placing, comparing, moving = map("\n".join, (places, comparisons, moves))
        return f"""
define internal i1 @{name}_dozes(ptr %block, i1 %stirred) {{
entry:
  {counters}
  %period = load i64, ptr %period.at
  %missed = load i64, ptr %missed.at
  %is_awake = icmp eq i64 %period, 0
  br i1 %is_awake, label %awake, label %asleep
asleep:
  br i1 %stirred, label %wake, label %skip
skip:
  %more = add i64 %missed, 1
  store i64 %more, ptr %missed.at
  ret i1 true
wake:
  store i64 0, ptr %period.at
  store i64 0, ptr %missed.at
  %behind = urem i64 %missed, %period
  br label %catch_up
catch_up:
  %left = phi i64 [%behind, %wake], [%fewer, %cycle]
  %is_level = icmp eq i64 %left, 0
  br i1 %is_level, label %awake, label %cycle
cycle:
  call void @{name}_cycle(ptr %block)
  %fewer = sub i64 %left, 1
  br label %catch_up
awake:
  ret i1 false
}}
define internal i1 @{name}_watch(ptr %block, i1 %stirred) {{
entry:
  {counters}
  %before = load i64, ptr %quiet.at
  %longer = add i64 %before, 1
  %quiet = select i1 %stirred, i64 0, i64 %longer
  store i64 %quiet, ptr %quiet.at
  %is_odd = trunc i64 %quiet to i1
  %is_early = icmp ult i64 %quiet, {_FIRST_LOOK}
  %passes = or i1 %is_odd, %is_early
  br i1 %passes, label %awake, label %look
look:
  %now = call ptr @{name}_now(ptr %block)
  {placing}
  %is_first = icmp eq i64 %quiet, {_FIRST_LOOK}
  br i1 %is_first, label %snapshot, label %compare0
{comparing}
compare{len(self._snapshots)}:
  %zeros = call i64 @llvm.ctlz.i64(i64 %before, i1 true)
  %taken = lshr i64 {-1 << 63}, %zeros
  %period = sub i64 %quiet, %taken
  store i64 %period, ptr %period.at
  ret i1 true
differs:
  %shared = and i64 %quiet, %before
  %has_doubled = icmp eq i64 %shared, 0
  br i1 %has_doubled, label %snapshot, label %awake
snapshot:
  {moving}
  br label %awake
awake:
  ret i1 false
}}
"""
