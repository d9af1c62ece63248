"""Transformers' errors, as a user of macgrid sees them."""

import pytest

from macgrid.spec.errors import MacgridError
from macgrid.study.pytorch.loading import explained, load_model


@pytest.mark.parametrize(
    ("raised", "shown"),
    [
        ("\nIt needs x. Install it with pip:\n`pip install x`.\n", "It needs x. Install it with pip: `pip install x`."),
        ("The type is unknown. Choose from " + "this, " * 200 + "or that.", "The type is unknown."),
        ("", "ImportError"),
    ],
    ids=["lines", "long", "empty"],
)
def test_a_cause_ends_where_a_sentence_does(raised, shown):
    with pytest.raises(MacgridError) as failure, explained("load it"):
        raise ImportError(raised)
    assert str(failure.value) == f"cannot load it: {shown}"


def test_a_timm_model_is_no_language_model(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {}}')
    with pytest.raises(MacgridError, match="timm_wrapper model is no causal language model"):
        load_model(tmp_path, weights=False)
