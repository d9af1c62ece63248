"""Sorts, and the indexed sums that are built on them."""

import pytest
import torch
from torch.nn import functional as F

import macgrid
from chips import PRECISE, Function, assert_like_torch
from macgrid import MacgridError


def test_sorts_are_stable_and_put_nan_last():
    torch.manual_seed(0)
    x = torch.randint(-3, 4, (3, 70)) / 2
    x[0, :6] = torch.tensor([torch.nan, -0.0, torch.inf, 0.0, -torch.inf, -torch.nan])
    whole = torch.tensor([[5, -(2**31), 2**31 - 1], [5, 0, -1]])

    def sorts(x, whole):
        floats = x.sort(stable=True), x.sort(dim=0, descending=True, stable=True), x[1:].topk(66).values
        return floats, whole.argsort(descending=True), whole.sort(dim=0, stable=True)

    assert_like_torch(sorts, x, whole, error=0)


def test_indexed_sums_add_every_repeat():
    torch.manual_seed(0)
    table, rows, places = torch.randn(4, 3), torch.randn(11, 3), torch.tensor([3, 0, 3, 3, 1, 3, 3, 0, 3, 3, 3])

    def sums(table, rows, places):
        return (
            table.index_add(0, places, rows, alpha=2),
            table.T.index_add(1, places[:1], rows[:1].T),
            table.scatter_add(0, torch.stack([places, 3 - places, places // 2], 1), rows),
            places[:4].index_put((places - 4,), places, accumulate=True),
            F.one_hot(places, 5),
        )

    assert_like_torch(sums, table, rows, places)


@pytest.mark.parametrize("place", [-9, 4])
def test_an_indexed_sum_out_of_range_stops_the_chip(place):
    places = torch.tensor([0, place])
    program = macgrid.compile(Function(lambda at: torch.zeros(4).index_add(0, at, torch.ones(2))), places, chip=PRECISE)
    with pytest.raises(MacgridError, match="index"):
        program.run(places, backend="golden")
