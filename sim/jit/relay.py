"""Hands values from one function of a cycle to the later ones, which would otherwise compute them again."""

from .emit import STORED, Code, Emitter, Word
from .layout import Layout

_LARGEST_BITS = 64


class Relay:
    """A value is stored only once a later function asks for it. Its place is in the buffer `%memories`."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._offered: dict[int, tuple[Code, Word]] = {}
        self._offsets: dict[int, int] = {}

    def __contains__(self, index: object) -> bool:
        return index in self._offered

    def offer(self, emitter: Emitter) -> None:
        """All that a finished function has computed outside its branches."""
        for index, word in emitter.words.items():
            if (
                emitter.graph.nodes[index].op not in STORED
                and word.bits <= _LARGEST_BITS
                and word.name.startswith("%v")
            ):
                self._offered.setdefault(index, (emitter.code, word))

    def take(self, code: Code, index: int) -> Word:
        source, word = self._offered[index]
        if index not in self._offsets:
            self._offsets[index] = offset = self._layout.reserve(word.bits)
            source.lines[int(word.name.removeprefix("%v"))] += (
                f"\n%relay{index} = getelementptr i8, ptr %memories, i64 {offset}"
                f"\nstore i{word.bits} {word.name}, ptr %relay{index}"
            )
        return word._replace(name=code.load(code.pointer("%memories", self._offsets[index]), word.bits, word.bits).name)
