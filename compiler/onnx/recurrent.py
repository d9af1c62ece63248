"""Recurrent layers, unrolled over time."""

from collections.abc import Callable, Sequence

from ..builder import Unsupported
from ..values import Value
from .call import Call, check, translates

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_ACTIVATIONS = (b"Relu", b"Sigmoid", b"Tanh")

States = list[Value]
"""The hidden state, and then an LSTM's cell, each as [batch, hidden]."""


class _Cell:
    """One direction. `step` takes what the input adds to the gates, and gives the next states."""

    def __init__(self, call: Call, r: Value, bias: Value | None, peepholes: Value | None, names: Sequence[str]) -> None:
        self._call = call
        self._r = r
        self._bias = bias
        self._peepholes = peepholes
        self._names = names
        self._hidden = r.shape[-1]
        steps: dict[str, Callable[[Value, States], States]] = {"RNN": self._plain, "GRU": self._gru, "LSTM": self._lstm}
        self.step = steps[call.name]

    def _gate(self, gates: Value, number: int) -> Value:
        return gates.narrow(-1, number * self._hidden, self._hidden)

    def _recurrence(self, state: Value, first: int, count: int) -> Value:
        """What a state adds to some of the gates."""
        span = first * self._hidden, count * self._hidden
        return self._call.products.multiply(state, self._r.narrow(0, *span), self._bias and self._bias.narrow(0, *span))

    def _activation(self, number: int, one: Value, other: Value) -> Value:
        """Of their sum."""
        call = self._call
        total = call.compute("add", one, other)
        if (limit := call.arguments.get("clip")) is not None:
            total = call.compute("minimum", call.compute("maximum", total, -limit), limit)
        return call.compute(self._names[number].lower(), total)

    def _plain(self, fed: Value, states: States) -> States:
        return [self._activation(0, fed, self._recurrence(states[0], 0, 1))]

    def _gru(self, fed: Value, states: States) -> States:
        call, (hidden,) = self._call, states
        gates = self._activation(0, fed.narrow(-1, 0, 2 * self._hidden), self._recurrence(hidden, 0, 2))
        update, reset = self._gate(gates, 0), self._gate(gates, 1)
        if call.arguments.get("linear_before_reset"):
            kept = call.compute("mul", reset, self._recurrence(hidden, 2, 1))
        else:
            kept = self._recurrence(call.compute("mul", reset, hidden), 2, 1)
        new = call.builder.computed(self._activation(1, self._gate(fed, 2), kept))
        return [call.compute("add", call.compute("mul", update, call.compute("sub", hidden, new)), new)]

    def _lstm(self, fed: Value, states: States) -> States:
        """The gates are those of the input, the output, forgetting and the cell."""
        call, (hidden, cell) = self._call, states
        recurrence = self._recurrence(hidden, 0, 4)

        def gate(number: int, cell: Value) -> Value:
            own = self._gate(recurrence, number)
            if self._peepholes:
                own = call.compute("add", call.compute("mul", self._gate(self._peepholes, number), cell), own)
            return self._activation(0, self._gate(fed, number), own)

        new = call.compute("mul", gate(0, cell), self._activation(1, self._gate(fed, 3), self._gate(recurrence, 3)))
        cell = call.builder.computed(call.compute("add", call.compute("mul", gate(2, cell), cell), new))
        return [call.compute("mul", gate(1, cell), call.compute(self._names[2].lower(), cell)), cell]


@translates("RNN GRU LSTM")
def _recurrent(
    call: Call,
    x: Value,
    w: Value,
    r: Value,
    direction: str,
    b: Value | None = None,
    sequence_lens: Sequence[int] = (),
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    activations: Sequence[bytes] = (),
    layout: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    builder = call.builder
    if layout:  # The batch comes first.
        x = x.move_axis(0, 1)
    steps, batch, _ = x.shape
    directions, gates, hidden = r.shape
    check(w.shape == (directions, gates, x.shape[-1]), "its weights do not fit its input")
    if any(length != steps for length in sequence_lens):
        raise Unsupported("some of its sequences end early")
    if input_forget or any(name not in _ACTIVATIONS for name in activations):
        raise Unsupported("it couples gates, or has an activation other than Relu, Sigmoid and Tanh")
    defaults = _DEFAULT_ACTIVATIONS[call.name]
    names = [name.decode() for name in activations] or defaults * directions
    initial = [initial_h, initial_c] if call.name == "LSTM" else [initial_h]

    def part(value: Value, number: int, axis: int = 0) -> Value:
        own = value.move_axis(axis, 0).narrow(0, number, 1)
        return builder.reshape(own, own.shape[1:])

    def stacked(values: Sequence[Value]) -> Value:
        return builder.concatenate([builder.reshape(each, (1, *each.shape)) for each in values], 0)

    sequences, finals = [], []
    for number in range(directions):
        input_bias, own_bias = (b and part(b, number).narrow(0, start, gates) for start in (0, gates))
        fed = builder.computed(call.products.multiply(x, part(w, number), input_bias))
        cell = _Cell(call, part(r, number), own_bias, p and part(p, number), names[number * len(defaults) :])
        states = [part(each, number, layout) if each else Value.uniform(0.0, (batch, hidden)) for each in initial]
        outputs = {}
        for time in reversed(range(steps)) if number or direction == "reverse" else range(steps):
            states = list(map(builder.computed, cell.step(part(fed, time), states)))
            outputs[time] = states[0]
        sequences.append(stacked([outputs[time] for time in range(steps)]))
        finals.append(states)
    y = stacked(sequences).permute([2, 1, 0, 3] if layout else [1, 0, 2, 3])
    return [y, *(stacked(each).move_axis(0, layout) for each in zip(*finals, strict=True))]
