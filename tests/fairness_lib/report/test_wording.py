"""The table of wording against the codes that the source uses."""

import ast
import json
import re
from collections import Counter
from pathlib import Path

from fairness_lib.policy.inputs import Data
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Gate, Mitigation, Model
from fairness_lib.report.wording import table, worded
from fairness_lib.report.wording.settings import setting_heading
from fairness_lib.report.wording.table import WORDING, say
from fairness_lib.statements import statement, with_codes

ROOT = Path(__file__).parents[3]
FILES = [
    path for part in ("fairness_lib", "tasks", "flows", "deployments") for path in (ROOT / part).rglob("*.py")
]
NODES = {path: list(ast.walk(ast.parse(path.read_text()))) for path in FILES}


def codes_given_to(*functions, below=ROOT):
    return {
        node.args[0].value
        for path, nodes in NODES.items()
        if path.is_relative_to(below)
        for node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in functions
        if node.args and isinstance(node.args[0], ast.Constant)
    }


def test_every_code_has_one_row():
    assert len(used := codes_given_to("statement", "doubt")) > 50
    assert used - set(WORDING) == set()
    rows = Counter(code for topic in table._TOPICS for code in topic.WORDING)
    assert [code for code, number in rows.items() if number > 1] == []


def test_the_signer_is_told_no_key_and_no_command():
    key = re.compile(
        r"\b(data|gate|model|checks|mitigation|decisions|sensitive)\.[a-z_]+|[a-z]_[a-z]|`fairgate"
    )
    findings = {code: getattr(row, "finding", row) for code, row in WORDING.items()}
    plain = {code: re.sub(r"\{.*?\}", "", each) for code, each in findings.items() if isinstance(each, str)}
    assert {code for code, text in plain.items() if key.search(text)} == set()


def test_the_manual_lists_every_doubt_of_an_audit():
    codes = codes_given_to("doubt", below=ROOT / "fairness_lib/audit")
    manual = (ROOT / "docs/statistics.md").read_text()
    assert len(codes) > 15
    assert {code for code in codes if f"`{code}`" not in manual} == set()


def test_a_stored_record_keeps_its_sentences_and_gives_its_codes_back(monkeypatch):
    found = statement("live_trained_on_these", rows=3)
    record = {"detail": found, "notes": ["As read.", found], "policy": {"params": dict(found)}}
    stored = json.loads(json.dumps(worded(record)))
    assert stored["notes"] == ["As read.", stored["detail"]]
    assert stored["coded"] == {"detail": found, "notes": [None, found]}
    assert stored["policy"] == record["policy"]
    assert "data.id" in stored["detail"]
    assert "data.id" not in say(with_codes(stored)["detail"], "signer")

    monkeypatch.setitem(WORDING, "live_trained_on_these", "Other words.")
    assert worded(with_codes(stored)) == worded(stored) == stored


def test_braces_in_a_users_text_stay_text():
    assert "'{share}'" in say(statement("unknown_code", attribute="{share}", values=["{0}"], then=[]))


def test_a_column_may_have_the_name_of_one_of_our_keys():
    record = {"groups": {"coded": "a", "doubts": "b", "metric": "c", "code": "d", "facts": "e"}}
    assert worded(record) == with_codes(record) == record


def test_a_reviewer_is_shown_no_bare_key_of_the_policy():
    tables = {"data": Data, "rule": Rule, "model": Model, "mitigation": Mitigation, "gate": Gate}
    keys = [f"{name}.{key}" for name, each in tables.items() for key in each.model_fields]
    assert [key for key in keys if setting_heading({"key": key, "rule": None}) == key] == []
