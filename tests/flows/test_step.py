"""A team's own flow deploys only what is live."""

import pytest
from prefect import flow

from fairgate.flows.step import NotPublished, gate
from fairness_lib import InputError
from support.lending import AUTO, CUT_OFFS, Project, computed, loans

pytestmark = pytest.mark.server
FAIR = loans(8000, proxy=0)


@pytest.fixture
def project(prefect_server, tmp_path):
    return Project(tmp_path)


def release(project, policy, **given):
    """Returns the state of a parent flow, and the runs that it deployed."""
    deployed = []

    @flow
    def parent():
        deployed.append(gate(policy, store=project.store, by="author", **given))

    return parent(return_state=True), deployed


def held_back(project, policy, **given):
    state, deployed = release(project, policy, **given)
    assert (state.is_failed(), deployed) == (True, [])
    with pytest.raises(NotPublished) as refusal:
        state.result()
    return refusal.value.run


def test_a_frames_model_is_deployed_only_while_it_is_live(project):
    policy = project.write()
    assert held_back(project, policy, data=FAIR.assign(sex="female"))["status"] == "stopped"
    request = held_back(project, policy, data=FAIR)
    assert request["status"] == "awaiting_approval"
    assert project.approve(request).status == 0
    _, (run,) = release(project, policy, data=FAIR.copy())
    assert (run["run"], run["version"], computed(run)) == (request["run"], 1, [])
    assert project.command("suspend", "loans", "--by", "reviewer", "--reason", "Doubts.").status == 0
    assert held_back(project, policy, data=FAIR)["run"] == run["run"]
    assert project.command("verify").status == 0


def test_a_refused_model_is_not_deployed_nor_one_whose_alternative_was_published(project, monkeypatch):
    import lightgbm

    past, features = loans(4000, historical=1, seed=1), ["income", "debt_ratio", "savings"]
    fitted = lightgbm.LGBMClassifier(n_estimators=30, num_leaves=4, verbose=-1)
    (elsewhere := project.folder / "work").mkdir()
    monkeypatch.chdir(elsewhere)
    fitted.fit(past[features], past["repaid"] == "yes").booster_.save_model("own.txt")
    rows = loans(12_000, historical=1, seed=2)
    rows["own"] = fitted.predict_proba(rows[features])[:, 1]
    model = {"kind": None, "high_score": "favourable", "cutoff": 0.5, "unseen": True, "own_scores": "own"}

    def policy(name, **tables):
        own = Project(project.folder / name)
        return own, own.write(
            rows, model=model, gate=AUTO | {"waive": "never"}, data={"test_share": None}, **tables
        )

    assert held_back(*policy("refused"), model="own.txt")["status"] == "refused"
    replaced = held_back(*policy("replaced", mitigation=CUT_OFFS), model="own.txt")
    assert (replaced["status"], replaced["chosen"]) == ("published", "threshold"), replaced["reason"]
    _, (run,) = release(*policy("loose", rule={"max_gap": 0.9}), model=elsewhere / "own.txt")
    assert (run["version"], run["chosen"]) == (1, "baseline")
    with pytest.raises(InputError, match="Save it first"):
        gate(policy("loose")[1], model=fitted)
