"""Everything that was released is still there and means the same. Additions are allowed.

Each folder in released/ is what released/record.py saw of one release. Never edit one to make a test pass.
"""

import csv
import functools
import json
import runpy
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

import macgrid
from macgrid.files.design import read_design
from macgrid.fpga.board.description import Description

RELEASED = Path(__file__).parent / "released"
record = SimpleNamespace(**runpy.run_path(str(RELEASED / "record.py")))


@pytest.fixture(params=sorted(path.parent.name for path in RELEASED.glob("*/stored")))
def release(request, tmp_path, monkeypatch):
    """Reads a release's records by name. The current folder holds a copy of the files that its users stored."""
    folder = RELEASED / request.param
    monkeypatch.chdir(shutil.copytree(folder / "stored", tmp_path / "stored"))
    return lambda name: json.loads((folder / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    """Looks at a part of today's interface once, however many releases it is held against."""

    @functools.cache
    def observe(part):
        with chdir(tmp_path_factory.mktemp(part)):
            return record.INTERFACE[part]()

    return observe


def is_required(fact):
    return isinstance(fact, str) and fact.endswith(", required")


def breaks(then, now, where=""):
    """A sentence for each released fact that no longer holds, and for each addition that old callers must supply."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from breaks(then[key], now[key], f"{where}/{key}") if key in now else [f"{where}/{key} is gone"]
        yield from (f"{where}/{key} is new and required" for key in now if key not in then and is_required(now[key]))
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from breaks(*pair, f"{where}/{index}")
    else:
        became_optional = is_required(then) and str(now).startswith(then.removesuffix(", required"))
        if then != now and not became_optional:
            yield f"{where} was {then!r} and is {now!r}"


def assert_kept(then, now):
    found = list(breaks(then, now))
    assert not found, "\n".join(found)


def test_only_additions_pass():
    then = {"f": {"a": "position 0, required", "b": "position 1, default 1"}}
    assert_kept(then, {"f": then["f"] | {"a": "position 0, default 0", "c": "optional"}, "g": {"x": "one, required"}})
    assert list(breaks(then, {"f": {"b": "position 0, default 1", "c": "position 1, required"}})) == [
        "/f/a is gone",
        "/f/b was 'position 1, default 1' and is 'position 0, default 1'",
        "/f/c is new and required",
    ]


@pytest.mark.parametrize("part", record.INTERFACE)
def test_the_interface_is_kept(release, today, part):
    assert_kept(release(part), today(part))


def test_design_files_and_the_energy_table_mean_the_same(release):
    assert_kept(release("meanings"), record.meanings())


def test_every_key_of_a_design_file_reaches_the_design(release):
    """Some, such as `queue`, show in no port or result. The test above holds `array` and `arithmetic`."""
    for path in Path().glob("design_*.toml"):
        keys = tomllib.loads(path.read_text())
        given = {key: keys[key] for key in keys.keys() - {"version", "array", "arithmetic"}}
        if isinstance(given.get("scratchpad"), str):
            given["scratchpad"] = 1024 * int(given["scratchpad"].removesuffix("K"))
        assert_kept(given, record.fields(macgrid.Design(**read_design(path))))


def sweep_rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def lasting_cells(row):
    """A point that failed is tried again, so only its axes last. A later format may rewrite its own columns."""
    if row["failure"]:
        return {axis: row[axis] for axis in ("array", "arithmetic", "dataflow", "scratchpad", "bandwidth", "batch")}
    return {column: row[column] for column in row.keys() - {"sweep_format", "settings", "check", "warning"}}


def test_a_sweep_resumes_with_no_row_lost(release):
    for name, flags in release("sweeps").items():
        before = sweep_rows(name)
        result = record.run_json(f"sweep {flags} --jobs 1 --out {name}")
        assert result["reused"] == sum(not row["failure"] for row in before)
        assert_kept([lasting_cells(row) for row in before], sweep_rows(name))
    assert not list(Path().glob("*.bak"))


def test_a_boards_description_is_read_whole(release):
    for rom in release("roms").values():
        description = Description.from_rom(bytes.fromhex(rom["bytes"]))
        design = record.fields(description.design) | {"pe": description.design.pe is not None}
        assert_kept(without_kinds(rom["says"]), vars(description) | {"design": design})


def without_kinds(value):
    """In a ROM, `kind` names the class of each object."""
    if isinstance(value, dict):
        return {key: without_kinds(each) for key, each in value.items() if key != "kind"}
    return [without_kinds(each) for each in value] if isinstance(value, list) else value
