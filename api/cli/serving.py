"""How `macgrid model` reports the coarse model's estimate."""

from typing import Any

from macgrid.study.serving.estimate import Estimate
from macgrid.study.serving.phases import DECODE, TRAINING

_BOUNDS = {"matrix": "the matrix units", "vector": "the vector units"}
_HELD = {"cache": "KV cache", "optimizer": "optimiser"}


def serving_fields(answer: Estimate) -> dict[str, Any]:
    memory = answer.memory._asdict() | {"total": answer.memory.total, "capacity": answer.job.chip.reach}
    return {
        "time_to_first_token": answer.time_to_first_token,
        "tokens_per_second_per_user": answer.tokens_per_second_per_user,
        "tokens_per_second": answer.tokens_per_second,
        "training_step": answer.seconds(TRAINING),
        "memory": memory,
        "largest_batch": answer.largest_batch,
        "sparse": answer.job.uses_sparsity,
    }


def phase_fields(answer: Estimate, name: str) -> dict[str, Any]:
    phase, demand, hertz = answer.phases[name], answer.demand, answer.job.chip.clock_mhz * 1e6
    return {
        "tokens": demand.batch * (demand.decode_steps if name == DECODE else demand.prompt_tokens),
        "bound": phase.bound,
        "seconds_by_bound": {bound: cycles / hertz for bound, cycles in phase.tally.bounds.items()},
        "parts": phase.parts,
    }


def bound_line(name: str, phase: dict[str, Any]) -> list[str]:
    seconds = phase["seconds_by_bound"]
    shares = ", ".join(f"{bound} {own / sum(seconds.values()):.0%}" for bound, own in seconds.items() if own)
    parts = f"; each chip takes its sequences in {phase['parts']:,} parts" if phase["parts"] > 1 else ""
    return [f"bound in {name}", f"{_BOUNDS.get(phase['bound'], phase['bound'])} ({shares}){parts}"]


def serving_lines(serving: dict[str, Any]) -> list[list[str]]:
    lines = []
    if seconds := serving["time_to_first_token"]:
        lines.append(["first token", f"after {_time(seconds)} (estimate)"])
    if serving["tokens_per_second"]:
        rates = "{tokens_per_second_per_user:,.1f} for each user, and {tokens_per_second:,.1f} in all (estimate)"
        lines.append(["tokens a second", rates.format(**serving)])
    if seconds := serving["training_step"]:
        lines.append(["training step", f"{_time(seconds)}, with Adam and the gradients' all-reduce (estimate)"])
    memory = dict(serving["memory"])
    total, capacity = memory.pop("total"), memory.pop("capacity")
    held = ", ".join(f"{_HELD.get(name, name)} {_gibibytes(size)}" for name, size in memory.items() if size)
    lines.append(["memory taken", f"{_gibibytes(total)} of a chip's {_gibibytes(capacity)} GiB ({held})"])
    if serving["largest_batch"]:
        lines.append(["largest batch", f"{serving['largest_batch']:,} sequences of this length fit"])
    return lines


def _time(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _gibibytes(size: int) -> str:
    return f"{size / 2**30:,.3g}" if size < 100 << 30 else f"{size / 2**30:,.0f}"
