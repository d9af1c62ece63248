"""The HTML pages, as parsed, and under `full` in a browser."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from macgrid import Design, Memory
from macgrid.sim.wavefront import Cell, Wavefront
from macgrid.study.report import sweep_page, trace_page
from macgrid.study.report.axis import Axis
from macgrid.study.report.text import number, prefixed
from macgrid.study.target import Target
from macgrid.study.trace import HostProduct, Trace
from macgrid.study.workload import Cost, Layer

MARKUP = """</script></title><img src="x">'&amp;{{ 7 }}"""
CORE = Target.of(Design("int8", 4, 4), backend="golden")


class Page(HTMLParser):
    """The elements' attributes, the visible text, the tables' rows and the embedded JSON."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.rows, self.data, self.inside = [], "", [], [], None
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, **dict(attributes)})
        self.inside = dict(attributes).get("type", tag)
        self.rows += [[]] * (tag == "tr")

    def handle_endtag(self, tag):
        self.inside = None

    def handle_data(self, text):
        if self.inside == "application/json":
            self.data.append(json.loads(text, parse_constant=pytest.fail))
        elif self.inside not in ("script", "style"):
            self.text += f" {text}"
        if self.inside == "td":
            self.rows[-1].append(text)

    def having(self, attribute):
        return [element for element in self.elements if attribute in element]

    def roof_and_points(self):
        """In per cent from the top left: the corners of the first roof, and the points."""
        start = self.elements.index(next(each for each in self.having("id") if each["id"] == "roof0"))
        slope = self.elements[start + 1]
        corners = [place(slope, "x1", "y1"), place(slope, "x2", "y2")]
        return corners, [place(point, "cx", "cy") for point in self.having("data-roof")]


def place(element, *attributes):
    return tuple(float(element[name].rstrip("%")) for name in attributes)


def trace_of(target, *layers, cost=None, error=None, formats=()):
    trace = Trace(target)
    for layer in layers:
        trace.add(layer, "linear", cost or Cost(60, 20, 10, 10, 30, 10), error, dict(formats))
    return trace


def point(**columns):
    row = {"array": "4x4", "arithmetic": "int8", "bandwidth": None, "method": "guesswork", "multipliers": 16}
    row |= {"bus_bytes": 4, "macs": 800, "cycles": 100, "computing": 50, "waiting_for_operands": 50, "luts": None}
    return row | {"bytes_read": 90, "bytes_written": 10, "pareto": False, "failure": None} | columns


def sweep():
    rows = [point(cycles=400, luts=10, pareto=True), point(luts=20, pareto=True, array="8x8"), point(cycles=500)]
    return sweep_page("sweep", [*rows, {"array": "9x9", "failure": "no room"}], ["cycles", "luts"])


def test_rows_are_grouped_and_the_page_says_what_it_must():
    steps = [Layer("h.0", 1, 8, k, 2, phase="decode") for k in (5, 6, 7)]
    trace = trace_of(CORE, Layer("h.0", 4, 8, 4, phase="prefill"), *steps)
    trace.host += [HostProduct("h.1", "einsum", "decode", ((2, 3), (3,)), "it is complex")] * 2
    page = Page(trace_page("t", trace, energy={"arithmetic": 1e-6, "dram": 2e-6}, energy_source="a cited table"))
    assert [row for row in page.rows if row] == [
        ["h.0", "linear", "prefill", "4 × 8 × 4", "1", "100", "25.0%", "8.0%", "40", "3.2", "–"],
        ["h.0", "linear", "decode", "1 × 8 × 5–7", "6", "300", "75.0%", "6.0%", "120", "2.4", "–"],
        ["h.1", "einsum", "decode", "2", "2×3, 3", "it is complex"],
    ]
    for phrase in (trace.method, "Cycles 400", "Energy, an estimate 3 µJ", "a cited table", "no bandwidth roof"):
        assert phrase in page.text
    assert "decode\nwaiting for operands: 60 cycles, 20.0%" in [each["data-tip"] for each in page.having("data-tip")]


@pytest.mark.filterwarnings("ignore:the bandwidth is")
@pytest.mark.parametrize(("bandwidth", "most"), [(2, 2), (6, 6), (100, 8), (None, 8)])
def test_work_that_moves_all_the_bytes_it_can_lies_on_the_slope(bandwidth, most):
    target = Target.of(Design("int8", 4, 4, top="accelerator", bus_bits=32), memory=Memory(bandwidth))
    cost = Cost(waiting_for_operands=100, bytes_read=50 * most, bytes_written=50 * most)
    row = point(macs=125, bandwidth=bandwidth, **vars(cost))
    for html in (trace_page("", trace_of(target, Layer("", 5, 5, 5), cost=cost)), sweep_page("", [row], [])):
        ((left, bottom), (right, top)), [(x, y)] = Page(html).roof_and_points()
        assert left < x < right
        assert y == pytest.approx(bottom + (top - bottom) * (x - left) / (right - left), abs=0.05)


def test_names_stay_text_and_nothing_is_fetched():
    trace = trace_of(CORE, Layer(MARKUP, 1, 1, 1, phase=MARKUP), Layer("\udc80", 1, 1, 1), formats={MARKUP: 0.1})
    trace.host.append(HostProduct(MARKUP, MARKUP, MARKUP, (), MARKUP))
    extras = {"facts": {MARKUP: MARKUP}, "energy": {MARKUP: 1.0}, "energy_source": MARKUP, "wavefront": MARKUP}
    named = point(array=MARKUP, arithmetic=MARKUP, method=MARKUP, relative_error=0.1, **{MARKUP: 3})
    rows = [named, point(), point(array=MARKUP, failure=MARKUP)]
    for html in (trace_page(MARKUP, trace, **extras), sweep_page(MARKUP, rows, [MARKUP, "cycles"])):
        page = Page(html.encode().decode())
        assert MARKUP in page.text and any(MARKUP in each["data-tip"] for each in page.having("data-tip"))
        assert "<img" not in html and not page.having("src") and not page.having("href")
        assert not re.search(r"https?:|url\(|@import", html)
    assert MARKUP in page.data[0]


@pytest.mark.parametrize("error", [None, 0.0, math.inf, math.nan, 1e-300])
def test_odd_errors_leave_the_charts_whole(error):
    formats = {} if error is None else {"odd": error, "usual": 0.01}
    trace = trace_of(CORE, Layer("a", 1, 1, 1), Layer("b", 0, 1, 1), error=error, formats=formats)
    rows = [point(relative_error=error), point(relative_error=0.01, cycles=0)]
    for html in (trace_page("", trace), sweep_page("", rows, ["relative_error", "cycles"])):
        assert all(0 <= at <= 100 for each in Page(html).having("cx") for at in place(each, "cx", "cy"))


def test_pages_with_nothing_to_show():
    assert "No product ran" in Page(trace_page("", Trace(CORE), energy={"dram": 0.0})).text
    assert "0 points" in Page(sweep_page("", [], ["cycles"])).text
    assert ["4x4, int8", "no room"] in Page(sweep_page("", [point(failure="no room")], ["cycles"])).rows


def test_sweep_marks_its_front_and_lists_failures():
    page = Page(sweep())
    third, slow, fast = page.having("data-row")
    assert "hidden" in third and "front" not in third["class"]  # It has no LUTs to be placed by.
    assert "front" in slow["class"] and "front" in fast["class"]
    (slow_x, slow_y), (fast_x, fast_y) = (place(each, "cx", "cy") for each in (slow, fast))
    assert slow_x < fast_x and slow_y < fast_y
    assert ["9x9", "no room"] in page.rows
    assert "Method: guesswork" in page.text and "Lowest cycles 100 8x8" in page.text


@pytest.mark.parametrize("values", [[0], [5, 5], [-3, 8], [1e-9, 2e-9], [1e-12, 1e12], [1_000_001, 1_000_002], [1, 11]])
def test_an_axis_holds_its_values_and_has_distinct_ticks(values):
    axis = Axis.fitting("", values)
    assert all(0 < axis.place(value) < 100 for value in values)
    assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 7


def test_numbers():
    assert [number(x) for x in (1234, 1234.5, 0.5, 0.00123, None)] == ["1,234", "1,234", "0.5", "1.23e-3", "–"]
    assert [prefixed(x, "J") for x in (0, 999.9, 2.5e-9)] == ["0 J", "1 kJ", "2.5 nJ"]


def test_matmul_report(cli, tmp_path):
    status, out, _ = cli("matmul --random 3x4x5 --array 2x3 --arithmetic int8 --json --report r.html")
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert status == 0 and f"Cycles {json.loads(out)['cycles']} " in page.text
    assert "simulated RTL on jit" in page.text and "int8 exact" in page.text and "e4m3" in page.text
    assert sum(bool(a) for frame in page.data[0]["frames"] for _, a, _, _ in frame) == 3 * 4 * 5


def test_matmul_report_says_why_it_has_no_wavefront(cli, tmp_path):
    assert cli("matmul --random 40x40x40 --array 2x3 --arithmetic int8 --report r.html")[0] == 0
    assert "too large" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--report r.npy", ".html"),
        ("--report nowhere/r.html", "cannot write"),
        ("--report r.html --port missing", "not for --port"),
        ("--report r.html --top mma --sparse --prune", "sparse unit"),
        ("--report r.html --top accelerator --no-counters", "needs the accelerator's counters"),
    ],
)
def test_matmul_refuses_a_report_before_the_work(cli, tmp_path, monkeypatch, flags, cause):
    monkeypatch.setattr(sys.modules["macgrid.cli.matmul"], "simulate", None)
    status, _, err = cli(f"matmul --random 4x4x4 {flags}")
    assert status == 2 and cause in err and not list(tmp_path.iterdir())


def in_browser(html, folder, actions):
    """What the body of the function `actions` returns on the loaded page, whose console must stay empty."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium")
    script = f"""<script>addEventListener("load", async () => {{
        const $ = (selector) => document.querySelector(selector);
        const set = (selector, value, type) => {{
            $(selector).value = value;
            $(selector).dispatchEvent(new Event(type, {{ bubbles: true }}));
        }};
        document.title = JSON.stringify(await (async () => {{ {actions} }})());
    }})</script>"""
    (path := folder / "page.html").write_text(html + script, "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --enable-logging=stderr --virtual-time-budget=2000 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={folder / 'profile'}", path.as_uri()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    assert "CONSOLE" not in result.stderr
    return json.loads(re.search("<title>(.*?)</title>", result.stdout)[1])


@pytest.mark.full
def test_slider_play_sorting_and_tips_in_a_browser(tmp_path):
    frames = [{(0, 0): Cell((1,), (2,))}, {(0, 1): Cell((0.123456, 2.0), (math.nan, 1.0), -7)}, {}]
    trace = trace_of(CORE, Layer("few", 1, 1, 1, 9), Layer(MARKUP, 1, 1, 1, 1000))
    actions = """
        set("[type=range]", 1, "input");
        const cells = [...$(".cells").children].map((cell) => cell.textContent);
        $("#wavefront button").click();
        await new Promise((done) => setTimeout(done, 200));
        $("th:nth-child(5) button").click();
        $("circle").dispatchEvent(new PointerEvent("pointermove", { bubbles: true }));
        return [cells, $("[type=range]").value, $("td:nth-child(5)").textContent, $("#tip").textContent.length > 50,
                document.images.length];"""
    html = trace_page("", trace, wavefront=Wavefront("ws", 1, 2, frames))
    assert in_browser(html, tmp_path, actions) == [["", "a 0.123…\nb nan…\nΣ -7"], "2", "1,000", True, 0]


@pytest.mark.full
def test_choice_of_axes_in_a_browser(tmp_path):
    actions = """
        set("[name=x]", "cycles", "change");
        const shown = (tag) => [...document.querySelectorAll(`#pareto ${tag}:not([hidden])`)];
        const at = (point, name) => parseFloat(point.getAttribute(name));
        const sums = shown("circle").map((point) => at(point, "cx") + at(point, "cy"));
        return [sums.map(Math.round), shown("g").map((axis) => axis.querySelector(".label").textContent)];"""
    assert in_browser(sweep(), tmp_path, actions) == [[100] * 3, ["cycles"] * 2]
