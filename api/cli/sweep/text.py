"""`--text`: a perplexity for each distinct set of formats. The rows keep it, so it is measured only once."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from macgrid.files.disk import read_input
from macgrid.files.sweep import SweepFile
from macgrid.spec.errors import MacgridError, warn
from macgrid.study.sweep.chip_points import ChipPoint
from macgrid.study.sweep.columns import SCORES, Layout, Row
from macgrid.study.sweep.points import Point
from macgrid.study.sweep.settings import digest

from ..language import Request, scored_tokens
from ..output import progress_bar
from ..workload import language_folder

if TYPE_CHECKING:
    from macgrid.study.pytorch.language import LanguageModel


class _Loaded(NamedTuple):
    model: "LanguageModel"
    tokens: list[int]
    window: int
    digest: str
    """Of all that a perplexity depends on, besides the formats."""


class Text:
    """The file of a `request` to score. The model's weights are loaded only after all flags have passed."""

    def __init__(self, source: str, request: Request) -> None:
        assert request.text is not None
        self._source = source
        self._request = request
        self._content = read_input(request.text.expanduser())

    @cached_property
    def _loaded(self) -> _Loaded:
        folder = language_folder(self._source, weights=True)
        from macgrid.study.pytorch.language import LanguageModel

        model = LanguageModel(folder)
        tokens, window = scored_tokens(model, self._content, self._request)
        weights = [_file_digest(path) for path in sorted(folder.glob("*.safetensors"))]
        return _Loaded(model, tokens, window, digest([tokens, window, weights]))

    def check_rows(self, rows: Iterable[Row], out: Path) -> None:
        if {row["text_digest"] for row in rows} - {None, self._loaded.digest}:
            raise MacgridError(
                f"{out} has perplexities of another text, other weights, or another --score-tokens or --window; "
                "give the same ones to resume it, or another --out"
            )

    def score(self, points: Sequence[Point | ChipPoint], file: SweepFile, layout: Layout) -> None:
        """Fills in every row that has the formats of a point. Each score takes long, and so is saved at once."""
        rows = [row for row in file.rows.values() if not row["failure"]]
        known = {row[layout.formats]: {name: row[name] for name in SCORES} for row in rows if row["text_digest"]}
        for row in rows:
            row |= known.get(row[layout.formats], {})

        pairs = [(point, file.rows[layout.place(point.axes)]) for point in points]
        pairs = [(point, row) for point, row in pairs if not row["failure"] and not row["text_digest"]]
        pairs.sort(key=lambda pair: pair[1].get("sram", 0))  # The compiler may refuse a small SRAM, so the last wins.
        for formats, (point, example) in {row[layout.formats]: (point, row) for point, row in pairs}.items():
            figures = self._measure(point, _formats_in_words(example))
            for row in rows:
                if row[layout.formats] == formats:
                    row |= figures
            file.write(file.rows.values())

    def _measure(self, point: Point | ChipPoint, formats: str) -> Row:
        from macgrid.study.sweep.perplexity import score

        model, tokens, window, text_digest = self._loaded
        with progress_bar() as show:
            progress = partial(show, f"scoring the text in {formats}")
            progress(0)
            try:
                return score(model, tokens, window, point, progress) | {"text_digest": text_digest}
            except MacgridError as error:
                warn(f"{formats} has no perplexity, and counts as the least accurate: {error}")
                return {}


def _formats_in_words(row: Row) -> str:
    stored = f" with weights in {row['weights']} and a cache in {row['kv']}" if "weights" in row else ""
    return f"{row['arithmetic']}{stored}"


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
