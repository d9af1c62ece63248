"""Several of one component: the one description behind their plain, their Verilog and their compiled form."""

from collections.abc import Callable
from typing import Any

from amaranth.hdl import Const, Elaboratable, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In


class Copies(Elaboratable):
    """`count` copies of one component. Latency and throughput are its own.

    A platform with a `get_copies` method builds them from one; with any other, every copy is elaborated. They take the
    domain's clock and reset, so a `ResetInserter` or an `EnableInserter` belongs inside the component.

    Attributes
    ----------
    component : The one that stands for all. Its own ports lead nowhere.
    ports : For each copy, an interface with the component's signature. Connect it as if it were the component.
    """

    def __init__(self, make_component: Callable[[], wiring.Component], count: int, *, name: str = "copy") -> None:
        self.make_component = make_component
        self.name = name
        self.component = make_component()
        self.ports: list[Any] = [self.component.signature.create(path=(f"{name}{at}",)) for at in range(count)]

    def elaborate(self, platform: Any) -> Any:
        if hasattr(platform, "get_copies"):
            return platform.get_copies(self)
        return self.one_by_one()

    def one_by_one(self) -> Module:
        m = Module()
        signature = self.component.signature
        for number, ports in enumerate(self.ports):
            copy = self.make_component() if number else self.component
            m.submodules[f"{self.name}{number}"] = copy
            for (_, member, outer), (*_, inner) in zip(signature.flatten(ports), signature.flatten(copy), strict=True):
                target, source = (inner, outer) if member.flow == In else (outer, inner)
                if not isinstance(target, Const):
                    m.d.comb += Value.cast(target).eq(source)
        return m
