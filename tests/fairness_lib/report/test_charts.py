from xml.etree import ElementTree

import matplotlib
import pytest

from fairness_lib.report.blocks import Ranges
from fairness_lib.report.charts import BLUE, draw

SVG = "{http://www.w3.org/2000/svg}"


def ranges(labels, values):
    return Ranges("Share", labels, {"This model": [(value, value, value) for value in values]}, percent=True)


@pytest.mark.filterwarnings("error")
def test_names_are_drawn_as_written():
    names = ["$x^$", "<script>", "_under", "女性", "a\x00b\uffff", "x" * 500]
    root = ElementTree.fromstring(draw(ranges(names, [0.1, 0.2, None, 0.4, 0.5, 0.6])))
    texts = {element.text for element in root.iter(f"{SVG}text")}
    assert {*names[:4], "a\\x00b\ufffd"} <= texts


def test_a_mark_lies_at_its_value_on_the_axis():
    root = ElementTree.fromstring(draw(ranges(["a", "b"], [0.2, 0.6])))
    ticks = {element.text: float(element.get("x", 0)) for element in root.iter(f"{SVG}text")}
    marks = [float(use.get("x")) for use in root.iter(f"{SVG}use") if BLUE.lower() in use.get("style")]
    assert marks == pytest.approx([ticks["20%"], ticks["60%"]])


@pytest.mark.parametrize(("value", "limit", "is_floor"), [(1.3, 0.8, True), (-0.2, 0.1, False)])
def test_a_one_sided_figure_is_inside_the_axes(value, limit, is_floor):
    plot = Ranges("", [""], {"": [(value, value - 0.05, value + 0.05)]}, limit=limit, limit_is_floor=is_floor)
    texts = [element.text for element in ElementTree.fromstring(draw(plot)).iter(f"{SVG}text")]
    ticks = [float(text.replace("−", "-")) for text in texts if not text.startswith("Limit")]
    assert (max(ticks) > 1) if is_floor else (min(ticks) < 0)


def test_a_plot_is_the_same_whatever_the_callers_settings():
    plot = ranges(["a"], [0.5])
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        unusual = draw(plot)
        assert matplotlib.rcParams["text.usetex"]
    assert unusual == draw(plot)
