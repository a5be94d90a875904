"""An audit's result: its tables, its report in a notebook, and what released programs do with it."""

import copy
import json
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from fairness_lib import Rule, audit_decisions, audit_predictions

ODD = '"></iframe><b>x</b> &amp; <a href="#y">'
GROUPS = pd.DataFrame({"sex": ["female"] * 200 + [ODD] * 200, "town": ["a", "b"] * 200})
APPROVED = np.array([1] * 60 + [0] * 140 + [1] * 120 + [0] * 80)
RULES = [Rule("demographic_parity", by=by, max_gap=0.1) for by in (["sex"], ["sex", "town"])]


@pytest.fixture(scope="module")
def audit():
    return audit_decisions(APPROVED, GROUPS, rules=RULES)


def test_tables_hold_the_figures(audit):
    groups = audit.groups.set_index(["by", "group"])
    assert groups.loc[("sex", "female"), ["rows", "selection_rate", "impact_ratio"]].tolist() == [
        200,
        0.3,
        0.5,
    ]
    assert groups.loc[("sex, town", "female, a"), "selected"] == 30
    assert (groups["selection_rate_low"] < groups["selection_rate"]).all()
    assert groups["tpr"].dtype == float
    assert audit.rules.loc[0, ["verdict", "affected"]].tolist() == ["fail", "female"]
    assert audit.rules["observed"].tolist() == pytest.approx([0.3, 0.3])


def test_it_is_still_a_value(audit):
    assert audit == audit_decisions(APPROVED, GROUPS, rules=RULES) == copy.deepcopy(audit)
    assert audit != audit_decisions(1 - APPROVED, GROUPS, rules=RULES)
    assert pickle.loads(pickle.dumps(audit)) == audit
    assert json.loads(json.dumps(audit.to_dict()))["verdict"] == audit.verdict == "fail"
    assert repr(audit).splitlines()[0] == "Audit of 400 rows: fail"


def test_predictions_have_tables_and_a_report(tmp_path):
    rule = Rule("mean_prediction", by=["town"], max_gap=0.2, within=["sex"])
    result = audit_predictions(np.arange(400.0), GROUPS, rules=[rule], better="higher")
    assert result.groups["mean_prediction"].tolist() == [199, 200]
    assert result.rules["within"].tolist() == ["sex"]
    result.save_report(tmp_path / "audit.html")
    assert "400 predictions" in (tmp_path / "audit.html").read_text()


def test_a_pass_says_which_groups_it_leaves_out():
    groups = pd.DataFrame({"sex": ["female", "male"] * 2000 + ["other"] * 10})
    result = audit_decisions([1, 1, 0, 0] * 1000 + [0, 1] * 5, groups, rules=RULES[0])
    assert (result.verdict, result.rules["exceptions"][0]) == ("pass", "other")
    assert "Nothing is proved for 1 small group" in repr(result)


def test_a_notebook_gets_the_saved_report_in_one_sandboxed_frame(audit, tmp_path):
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(audit._repr_html_())
    [(tag, attributes)] = tags
    assert (tag, attributes["sandbox"]) == ("iframe", "")
    assert '<a href="#' not in attributes["srcdoc"]
    assert "<b>x" not in attributes["srcdoc"]
    audit.save_report(tmp_path / "audit.html")
    assert attributes["srcdoc"].replace("about:srcdoc", "") == (tmp_path / "audit.html").read_text()
