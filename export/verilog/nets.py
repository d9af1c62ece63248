"""The nets of one module: what each is called, and which of its bits the module's text reads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from amaranth.hdl import Signal, Value
from amaranth.lib import wiring

from .hierarchy import Cell, Node
from .names import Names
from .ports import port_name
from .signals import Signals
from .text import select
from .words import Net, whole


class Nets:
    """Names nets in `scope`. A member of a signature is named after its path, and any other net after its signal.

    Attributes
    ----------
    names : Of the nets so far. Several may share one.
    states : The constants that the text has used for the states of each state machine.
    recent : The nets that were read since this was last emptied.
    """

    def __init__(self, node: Node, signals: Signals) -> None:
        self.scope = Names()
        self.names: dict[Net, str] = {}
        self.states: dict[Net, dict[int, str]] = {net: {} for net in node.registers if net.states}
        self.recent: list[Net] = []
        self._node = node
        self._signals = signals
        self._members = _members(node.origin, "")
        self._read_bits: dict[str, int] = defaultdict(int)
        self._at_instances: dict[Net, str] = {}

    def in_signature_order(self, nets: Iterable[Net]) -> list[Net]:
        """The members of the module's signature come first."""
        places = {duid: place for place, duid in enumerate(self._members)}
        return sorted(nets, key=lambda net: places.get(self._signals.fields[net][0], len(places)))

    def learn(self, cells: list[Cell]) -> None:
        """Take up the names that the module's parts have for its nets."""
        for child in self._node.children:
            self._members = _members(child.origin, f"{child.name}_") | self._members
        for cell in cells:
            for port, word in cell.inputs.items():
                if isinstance(net := whole(word), Net):
                    self._at_instances.setdefault(net, f"{cell.name}_{port}")
            for port, net in cell.outputs.items():
                self._at_instances[net] = f"{cell.name}_{port}"

    def wish(self, net: Net) -> str:
        signal, field = self._signals.fields.get(net, (-1, ""))
        return port_name(self._members[signal], field) if signal in self._members else net.name

    def name(self, nets: Iterable[Net]) -> None:
        """Nets that want the same name are told apart by the instance that they belong to, and else by a number."""
        wishes = {net: self.wish(net) for net in nets if net not in self.names}
        registers = set(self._node.registers)
        wanted = Counter(wishes.values())
        for net, wish in wishes.items():
            qualified = self._qualified(net, wish)
            if wanted[wish] > 1:
                self.names[net] = self.scope.new(qualified)
            elif net in registers:  # Such as one that holds the input of the same name.
                self.names[net] = self.scope.new(wish, f"{wish}_reg")
            else:
                self.names[net] = self.scope.new(wish, qualified)

    def _qualified(self, net: Net, wish: str) -> str:
        if net in self._at_instances:
            return self._at_instances[net]
        driver = self._signals.driver_names.get(net)
        if driver and driver != self._node.name:
            return f"{driver}_{wish}"
        return wish

    def read(self, net: Net, low: int, width: int) -> str:
        """The text for some bits of a net."""
        name = self.names[net]
        self.recent.append(net)
        self._read_bits[name] |= ((1 << width) - 1) << low
        return select(name, net.width, low, width)

    def state(self, net: Net, value: int) -> str | None:
        """The constant's name, if the net is the state of one of this module's state machines."""
        if net not in self.states or value not in net.states:
            return None
        if value not in self.states[net]:
            self.states[net][value] = self.scope.new(f"{self.names[net]}_{net.states[value]}".upper())
        return self.states[net][value]

    def unread(self, outputs: set[str]) -> Iterator[str]:
        """The text for each run of bits that nothing reads."""
        widths = {name: net.width for net, name in self.names.items() if name not in outputs}
        for name, width in widths.items():
            unread = ~self._read_bits[name] % (1 << width)
            while unread:
                high = unread.bit_length()
                low = (~unread % (1 << high)).bit_length()
                yield select(name, width, low, high - low)
                unread %= 1 << low


def _members(component: object, prefix: str) -> dict[int, str]:
    """The name of each signal of a signature, by its `duid`."""
    signature = getattr(component, "signature", None)
    members = signature.flatten(component) if isinstance(signature, wiring.Signature) else ()
    values = ((prefix + "_".join(map(str, path)), Value.cast(value)) for path, _, value in members)
    return {value.duid: name for name, value in values if isinstance(value, Signal)}
