import json

import numpy as np
import pytest

from fairness_lib.governance.recording import commit, propose
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.loading import load_policy
from fairness_lib.storage.store import Store
from support.lending import AUTO, Project, dataset_and_policy, loans


def run_on(folder, rows, more="", **tables):
    path = Project(folder).write(rows, more, **tables)
    store = Store.open(folder / "store", create=True)
    return commit(store, propose(store, retrain(store, load_policy(path), "trainer"))), store


def with_a_visitor(rows, visits):
    """One person has the first rows, and a sex and a town of their own."""
    rows = rows.assign(person=rows["applicant"], town=np.resize(["Ash", "Elm"], len(rows)))
    rows.loc[: visits - 1, ["person", "sex", "town"]] = rows["person"][0], "Zq note", "Zq farm"
    return rows


@pytest.mark.parametrize(("declared", "shown"), [("person", False), (False, True)])
def test_the_floor_on_categories_counts_people(declared, shown):
    data = {"id": declared, "row_id": None, "features": ["town"], "split": "side", "test_share": None}
    rows = with_a_visitor(loans(rows=400), 6).assign(side=["train"] * 300 + ["test"] * 100)
    dataset, _ = dataset_and_policy(rows, data=data)
    assert ("Zq farm" in dataset.schema.features[0].categories) == shown


def test_one_person_with_many_rows_is_hidden_and_still_needs_a_reviewer(tmp_path):
    rows = with_a_visitor(loans(rows=6000), 40)
    run, store = run_on(tmp_path, rows, data={"id": "person", "test_share": 0.5}, gate=AUTO)
    kept = [store.get(ref) for ref in json.loads(store.links()[-1].body)["details"]["artifacts"].values()]
    bundles = [path.read_bytes() for path in tmp_path.glob("store/bundles/*/*")]
    assert not any(b"zq " in content.lower() for content in (*kept, *bundles))
    audits = (run["final"], run["baseline"])
    own = [group for audit in audits for group in audit["groups"] if group["group"] == ["(small group 1)"]]
    assert own
    assert {group[key] for group in own for key in ("selected", "label_rate", "mean_score")} == {None}
    assert run["status"] != "published"


def test_small_cells_lose_their_figures_and_the_others_keep_theirs(tmp_path):
    rows = loans(rows=6000)
    rows["job"] = np.resize(["clerk", "nurse"], len(rows))
    rows.loc[:3, "job"] = "Zq astronaut"
    rows.loc[rows.index[rows["sex"] == "male"][10:400], "job"] = "diver"
    rows.loc[rows.index[rows["sex"] == "female"][10:14], "job"] = "diver"
    data = {"test_share": 0.5, "features": ["credit_score"]}
    run, _ = run_on(tmp_path, rows, data=data, rule={"within": ["job"]}, mitigation={"methods": []})
    assert "Zq" not in json.dumps(run)
    cells = [group for part in run["final"]["rules"][0]["strata"] for group in part["groups"]]
    few = [group for group in cells if 0 < group["rows"] < 5]
    assert few
    assert {group["selected"] for group in few} == {None}
    assert all(group["selected"] is not None for group in cells if group["rows"] >= 5)


def test_a_group_that_the_policy_names_keeps_its_name_and_a_rare_word_changes_no_code(tmp_path):
    rows = loans(rows=3000)
    rows.loc[:3, "sex"], rows.loc[4, "sex"] = "diverse", "test"
    data, rule = {"test_share": 0.5}, {"must_judge": ["diverse"]}
    run, _ = run_on(tmp_path, rows, data=data, rule=rule, mitigation={"methods": []})
    (own,) = (group for group in run["final"]["groups"] if group["group"] == ["diverse"])
    assert own["selection_rate"] is None
    assert (run["evidence"], run["verdict"]) == ("test", "inconclusive")
