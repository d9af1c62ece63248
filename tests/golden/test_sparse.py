import numpy as np
import pytest

from macgrid import MacgridError, Sparse, golden

ROW = [[1.0, -9, 3, 2, 0, 0, 5, -5, 7]]


@pytest.mark.parametrize(
    ("name", "pruned", "metadata"),
    [
        ("fp16", [0, -9, 3, 0, 0, 0, 5, -5, 7], [0x9, 0xE, 0x4]),
        ("tf32", [0, -9, 3, 0, 0, 0, 5, 0, 7], [0xE, 0x4, 0x4, 0x4, 0x4]),
        ("int4", [1, -9, 0, 0, 0, 0, 5, -5, 7], [0xC, 0x4]),
        ("b200-mxfp4-fp32", [1, -9, 0, 0, 0, 0, 5, -5, 7], [0xC, 0x4]),
        ("b200-e2m1-fp32", [0, -9, 3, 0, 0, 0, 5, -5, 7], [0x9, 0xE, 0x4]),
    ],
)
def test_pruning_keeps_the_largest_in_each_formats_pattern(name, pruned, metadata):
    assert Sparse.prune(ROW, name).tolist() == [pruned]
    packed = Sparse.pack([pruned], name)
    assert packed.metadata.tolist() == [metadata]
    assert [x for x in packed.values[0] if x] == [x for x in pruned if x]


@pytest.mark.parametrize("name", ["int8", "int4", "fp16", "tf32"])
def test_one_lane_gives_the_dense_result(rng, name):
    a, b = Sparse.prune(rng.integers(-8, 8, (5, 21)), name), rng.integers(-8, 8, (21, 7))
    np.testing.assert_array_equal(golden.matmul(Sparse.pack(a, name), b, arithmetic=name), a @ b)
    np.testing.assert_array_equal(golden.matmul(a, b, arithmetic=name, sparse=True), a @ b)


def test_the_stored_products_go_through_the_dense_block(rng):
    a, b, name = Sparse.prune(rng.normal(size=(1, 64))), rng.normal(size=(64, 50)), "v100-fp16-fp16"
    d, stored = golden.matmul(a, b, arithmetic=name, sparse=True), a[0] != 0
    np.testing.assert_array_equal(d, golden.matmul(a[:, stored], b[stored], arithmetic=name))
    assert (d != golden.matmul(a, b, arithmetic=name)).any()


def test_positions_need_not_rise():
    assert golden.matmul(Sparse([[1, 10]], [[0x3]]), [[2], [3], [4], [5]], arithmetic="int8") == 25


@pytest.mark.parametrize(
    ("make", "name", "message"),
    [
        *(
            (lambda code=code: Sparse([[1, 2]], [[code]]), "fp16", f"{code:#x}, which is invalid")
            for code in (0, 5, 10, 15, 20)
        ),
        (lambda: Sparse([[1, 2]], [[0x4, 0x8]]), "tf32", "0x8, which is invalid"),
        (lambda: Sparse([[1, 2, 3]], [[4, 4]]), "fp16", "one whole number of metadata per group"),
        (lambda: Sparse([[1, 2]], [[4]]), "tf32", "pack A for it"),
        (lambda: Sparse([[1, 2, 3, 4]], [[4, 4]]), "fp16", "A is 1x8 and B is 4x1"),
        (lambda: [[1, 2, np.nan, 0]], "fp16", r"A\[0, 0:4\] is more than half full"),
        (lambda: [[-1.0, 2, 0, 0]], "uint8", "zero point"),
    ],
)
def test_what_is_not_2_4_is_refused(make, name, message):
    with pytest.raises(MacgridError, match=message):
        golden.matmul(make(), np.ones((4, 1)), arithmetic=name, sparse=True)
