"""The tables of Local Law 144 count people, whatever a row stands for."""

import pytest

from fairness_lib.jobs.audit_files import ll144_frames
from support.decided import audited, counts, notes


def test_a_tallied_row_is_many_people(tmp_path):
    (tmp_path / "a.csv").write_text("g,d,n\na,1,500\na,0,500\nb,1,200\nb,0,800\n,0,7\n")
    audit = audited(tmp_path, "a.csv", {"weight": "n"})
    assert counts(audit) == {"a": (1000, 500), "b": (1000, 200)}
    (table,) = audit["ll144"]
    assert ([row["impact_ratio"] for row in table["rows"]], table["unknown"]) == (pytest.approx([1, 0.4]), 7)
    assert "weighted" in notes(audit)


def test_a_person_with_several_rows_counts_once(tmp_path):
    (tmp_path / "a.csv").write_text(
        "g,d,who,site\na,1,1,x\na,0,1,x\na,1,1,x\na,0,2,x\nb,0,3,y\nb,0,3,y\nb,1,4,y\n"
    )
    assert counts(audited(tmp_path, "a.csv", {"id": "who", "cluster": "site"})) == {"a": (2, 1), "b": (2, 1)}


def test_the_median_is_stated(tmp_path):
    (tmp_path / "a.csv").write_text("g,d\na,10\na,70\nb,61\nb,90\n")
    audit = audited(tmp_path, "a.csv", favourable_from="median")
    assert (audit["ll144"][0]["median"], "above 65.5" in notes(audit)) == (65.5, True)
    (table,) = ll144_frames(audit["ll144"]).values()
    assert set(table["median"]) == {65.5}


def test_a_files_name_does_not_follow_the_wording_of_its_title(tmp_path):
    (tmp_path / "a.csv").write_text("g,d\na,1\na,0\nb,1\nb,0\n")
    (table,) = audited(tmp_path, "a.csv")["ll144"]
    assert list(ll144_frames([table | {"title": "Other words"}])) == ["01-selection-rates-by-g.csv"]
