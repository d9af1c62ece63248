"""A language model's throughput against its latency, for the page of a sweep."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from .axis import Axis


def throughput_chart(rows: Sequence[Mapping[str, Any]], systems: Sequence[str]) -> dict[str, Any] | None:
    """The rows of one of the `systems` differ only in their batch, and make a curve. Places go by a row's index."""
    shown = {at: row for at, row in enumerate(rows) if row.get("seconds_per_token")}
    if not shown:
        return None
    rate = "tokens_per_second_per_chip" if rows[0].get("chip") else "tokens_per_second"
    milliseconds = {at: 1000 * row["seconds_per_token"] for at, row in shown.items()}
    x = Axis.fitting("latency, ms per token", milliseconds.values())
    y = Axis.fitting(f"throughput, {rate.replace('_', ' ')}", (row[rate] for row in shown.values()))
    places = {at: (x.place(milliseconds[at]), y.place(row[rate])) for at, row in shown.items()}
    members = defaultdict(list)
    for at in sorted(shown, key=lambda at: rows[at]["batch"]):
        members[systems[at]].append(at)
    curves = [(own[0], [places[at] for at in own]) for own in members.values()]
    return {"x": x, "y": y, "places": places, "curves": curves}
