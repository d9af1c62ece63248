"""States properties around an unchanged component, and writes the whole as RTLIL."""

from functools import cached_property

from amaranth.back import rtlil
from amaranth.hdl import ClockDomain, Fragment, Instance, Module, Signal, Value
from amaranth.lib.wiring import In


class Inside:
    """The signals that a component's logic drives, as attributes, and its submodules, as items."""

    def __init__(self, fragment):
        self._fragment = fragment
        self.ports = fragment.origins[0]

    def __getattr__(self, name):
        driven = (signal for domain in self._fragment.statements.values() for signal in domain._lhs_signals())
        (signal,) = (signal for signal in driven if signal.name == name)
        return signal

    def __getitem__(self, name):
        return Inside(self._fragment.find_subfragment(name))

    def word(self, address):
        """What this memory holds, through one more read port."""
        word = Signal(self.ports.shape)
        address = address[: (self.ports.depth - 1).bit_length()]
        self._fragment.read_port(domain="comb", addr=address, data=word, en=1, transparent_for=())
        return word


class Proof:
    """The component starts in any state, has one cycle of reset, and then gets any inputs that the assumptions allow.

    Each statement holds in every cycle after the reset in which `when` does.
    """

    def __init__(self, component):
        self.m = m = Module()
        m.submodules.component = fragment = Fragment.get(component, platform=None)
        self.inside = Inside(fragment)
        m.domains.sync = sync = ClockDomain()
        self._resetting = Signal(init=1, reset_less=True, name="resetting")  # The one register with a known start.
        m.d.sync += self._resetting.eq(0)
        m.d.comb += sync.rst.eq(self._resetting)
        members = component.signature.flatten(component)
        self._inputs = [sync.clk, *(Value.cast(port) for _, member, port in members if member.flow == In)]
        self.covers = []

    def assume(self, name, condition, when=1):
        self._state("$assume", f"assume_{name}", condition, when)

    def promise(self, name, condition, when=1):
        self._state("$assert", f"promise_{name}", condition, when)

    def invariant(self, name, condition, when=1):
        """Proved like a promise, but there only to keep the induction out of states that cannot be reached."""
        self._state("$assert", f"invariant_{name}", condition, when)

    def cover(self, name, condition):
        self.covers.append(f"cover_{name}")
        self._state("$cover", f"cover_{name}", condition, 1)

    def _state(self, cell, name, condition, when):
        enable = Value.cast(when).bool() & ~self._resetting
        self.m.submodules[name] = Instance(cell, i_A=condition.bool(), i_EN=enable)

    def anything(self, name, shape=1):
        """A value that the solver chooses anew in each cycle."""
        self._inputs.append(signal := Signal(shape, name=name))
        return signal

    def drive(self, port, value):
        """Takes an input of the component out of the solver's hands. That is much faster than an assumption."""
        self._inputs = [other for other in self._inputs if other is not Value.cast(port)]
        self.m.d.comb += port.eq(value)

    def constant(self, name, shape):
        """A value that the solver chooses once."""
        signal = Signal(shape, name=name)
        if bits := len(Value.cast(signal)):
            self.m.submodules[f"constant_{name}"] = Instance("$anyconst", p_WIDTH=bits, o_Y=Value.cast(signal))
        return signal

    def previous(self, value):
        """The value a cycle ago, or 0 just after the reset."""
        register = Signal(value.shape())
        self.m.d.sync += register.eq(value)
        return register

    def tally(self, name, up, down, most):
        """The ups less the downs so far. It has room to go beyond `most`, so that a fault shows."""
        count = Signal(range(2 * most + 2), name=name)
        self.m.d.sync += count.eq(count + up - down)
        return count

    @cached_property
    def rtlil(self):
        ports = [port for port in self._inputs if isinstance(port, Signal)]  # An always-ready stream has constants.
        return rtlil.convert(self.m, name="top", ports=ports, emit_src=False)
