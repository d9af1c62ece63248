"""Shares tasks among threads, round by round: the bands of a mesh, the copies of a component, or a ring's benches.

The main thread announces each round. Any thread may then claim any task, starting with its own, so a helper that is
asleep or absent delays nothing. Waiting threads spin, and give way to other processes now and then.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .layout import LINE, Buffer, Layout

YIELD = "macgrid_yield"
"""A function that the process must provide."""
_WORTH_A_THREAD = 4000  # A task's work: about a microsecond, of which handing it over costs a third.

IDLE = f"""
declare i32 @{YIELD}()
define internal void @idle(i64 %spins) {{
  %rest = and i64 %spins, 4095
  %due = icmp eq i64 %rest, 4095
  br i1 %due, label %yield, label %end
yield:
  call i32 @{YIELD}()
  br label %end
end:
  ret void
}}
"""
"""What a module with any team needs once."""


class Helper(NamedTuple):
    """A thread to start: the team's `help` function with these arguments."""

    team: "Team"
    state: Buffer
    edges: Buffer
    members: int
    first: int


class Team:
    """Around a function `TASK(state, edges, number)`. The team keeps its own state among the edges.

    `TASK_each(state, edges, count)` runs a round of them in turn, and `TASK_shared` with any threads that are in
    `TASK_help(state, edges, count, first)`.
    """

    def __init__(self, task: str, most_tasks: int, edges: Layout) -> None:
        self.task = task
        # A cache line each: the round and the flag, and for each task the last rounds claimed and finished.
        self._round = edges.reserve(0, LINE * (1 + most_tasks))
        self.is_helped = self._round + 8
        """The offset of a byte that is set between rounds, before helpers start. They end when it is cleared."""

    def helpers(self, state: Buffer, edges: Buffer, count: int, threads: int, work: int) -> Iterator[Helper]:
        """Those that make up `threads` with the main one, if that pays for tasks of this much work."""
        size = min(threads, count) if work >= _WORTH_A_THREAD else 1
        return (Helper(self, state, edges, count, number * count // size) for number in range(1, size))

    def functions(self) -> str:
        task, parameters = self.task, "ptr %state, ptr %edges, i64 %count"
        return f"""
define internal void @{task}_each({parameters}) {{
entry:
  br label %work
work:
  %number = phi i64 [0, %entry], [%next, %work]
  call void @{task}(ptr %state, ptr %edges, i64 %number)
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %work, label %end
end:
  ret void
}}
define internal void @{task}_claim({parameters}, i64 %first, i64 %round) {{
entry:
  %last = sub i64 %round, 1
  %tasks = getelementptr i8, ptr %edges, i64 {self._round + LINE}
  br label %look
look:
  %tried = phi i64 [0, %entry], [%next, %on]
  %sum = add i64 %first, %tried
  %number = urem i64 %sum, %count
  %claimed = getelementptr [{LINE} x i8], ptr %tasks, i64 %number
  %seen = load atomic i64, ptr %claimed monotonic, align 8
  %free = icmp eq i64 %seen, %last
  br i1 %free, label %try, label %on
try:
  %pair = cmpxchg ptr %claimed, i64 %last, i64 %round acquire monotonic
  %won = extractvalue {{i64, i1}} %pair, 1
  br i1 %won, label %work, label %on
work:
  call void @{task}(ptr %state, ptr %edges, i64 %number)
  %finished = getelementptr i8, ptr %claimed, i64 8
  store atomic i64 %round, ptr %finished release, align 8
  br label %on
on:
  %next = add i64 %tried, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %look, label %end
end:
  ret void
}}
define internal void @{task}_shared({parameters}) {{
entry:
  %flag = getelementptr i8, ptr %edges, i64 {self.is_helped}
  %helped = load atomic i8, ptr %flag monotonic, align 1
  %is_alone = icmp eq i8 %helped, 0
  br i1 %is_alone, label %alone, label %announce
alone:
  call void @{task}_each({parameters})
  br label %end
announce:
  %announced = getelementptr i8, ptr %edges, i64 {self._round}
  %last = load atomic i64, ptr %announced monotonic, align 8
  %round = add i64 %last, 1
  store atomic i64 %round, ptr %announced release, align 8
  call void @{task}_claim({parameters}, i64 0, i64 %round)
  %tasks = getelementptr i8, ptr %announced, i64 {LINE + 8}
  br label %wait
wait:
  %number = phi i64 [0, %announce], [%next, %wait]
  %spins = phi i64 [0, %announce], [%spun, %wait]
  %finished = getelementptr [{LINE} x i8], ptr %tasks, i64 %number
  %seen = load atomic i64, ptr %finished acquire, align 8
  %done = icmp eq i64 %seen, %round
  %step = zext i1 %done to i64
  %next = add i64 %number, %step
  %spun = add i64 %spins, 1
  call void @idle(i64 %spins)
  %more = icmp ult i64 %next, %count
  br i1 %more, label %wait, label %end
end:
  ret void
}}
define void @{task}_help({parameters}, i64 %first) {{
entry:
  %announced = getelementptr i8, ptr %edges, i64 {self._round}
  %flag = getelementptr i8, ptr %edges, i64 {self.is_helped}
  br label %wait
wait:
  %last = phi i64 [0, %entry], [%round, %work], [%round, %rest]
  %spins = phi i64 [0, %entry], [0, %work], [%spun, %rest]
  %round = load atomic i64, ptr %announced acquire, align 8
  %new = icmp ne i64 %round, %last
  br i1 %new, label %work, label %rest
work:
  call void @{task}_claim({parameters}, i64 %first, i64 %round)
  br label %wait
rest:
  call void @idle(i64 %spins)
  %spun = add i64 %spins, 1
  %helped = load atomic i8, ptr %flag monotonic, align 1
  %goes = icmp ne i8 %helped, 0
  br i1 %goes, label %wait, label %end
end:
  ret void
}}
"""
