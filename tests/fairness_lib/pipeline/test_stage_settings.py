"""A stage reads only what it declares, and its cache key holds all of that."""

from dataclasses import replace

import pytest

from fairness_lib.pipeline import stage_settings as settings
from fairness_lib.pipeline import stages
from fairness_lib.pipeline.cache import key_of
from fairness_lib.policy.loading import load_policy
from fairness_lib.policy.rule import Rule
from fairness_lib.policy.training import Gate
from support import champions
from support.lending import AUTO, CUT_OFFS, Project, loans
from support.recorded import policy_with
from support.reports import make_run

JUDGING = [settings.for_checks, settings.for_search, settings.for_evaluation, settings.for_comparison]
APPROVAL = {"approval", "waive", "expires_after", "approvers", "min_approvers", "min_identity"}


def key(reads, policy):
    call = stages.check(policy, None, None, None)
    return key_of(replace(call, stage=replace(call.stage, reads=reads)))


@pytest.mark.parametrize("name", Gate.model_fields)
def test_each_key_of_the_gate_is_read_and_keyed_unless_it_is_a_term_of_approval(name):
    usual = policy_with()
    changed = usual.model_copy(update={"gate": usual.gate.model_copy(update={name: "other"})})
    readers = [] if name in APPROVAL else JUDGING + ([settings.for_ingest] if name == "evidence" else [])
    for reads in (*JUDGING, settings.for_ingest, settings.for_baseline):
        assert getattr(reads(changed).gate, name) == ("other" if reads in readers else getattr(Gate(), name))
        assert (key(reads, changed) != key(reads, usual)) == (reads in readers)


def test_only_a_rule_that_names_another_column_reads_the_files_again():
    def with_rule(**more):
        policy = policy_with()
        rules = (*policy.rule, Rule("equal_opportunity", by=["sex"], max_gap=0.2, **more))
        return key(settings.for_ingest, policy.model_copy(update={"rule": rules}))

    assert with_rule() == key(settings.for_ingest, policy_with())
    assert len({with_rule(), with_rule(within=["job"]), with_rule(given=["job"])}) == 3


def test_a_file_that_moves_to_another_partition_is_read_again(tmp_path):
    policy = load_policy(Project(tmp_path).write(data={"source": "parts"}))
    (folder := tmp_path / "parts" / "sex=female").mkdir(parents=True)
    loans(50).drop(columns="sex").to_csv(folder / "part.csv", index=False)
    before = key_of(stages.ingest(policy, stages.Sources.take(policy)))
    folder.rename(folder.with_name("sex=male"))
    assert key_of(stages.ingest(policy, stages.Sources.take(policy))) != before


class TestNoStageReadsAnUndeclaredKey:
    """A real run would give it the default. Here it raises, or fails the method that read it."""

    @pytest.fixture(autouse=True)
    def undeclared_keys_are_absent(self, monkeypatch):
        def without(table, kept):
            copy = table.model_copy()
            for name in vars(table).keys() - set(kept):
                del vars(copy)[name]
            return copy

        monkeypatch.setattr(settings, "_reset", without)

    @staticmethod
    def whole_run(*arguments, **tables):
        run = make_run(*arguments, **tables)
        assert run["final"]
        assert not [each for each in run["candidates"] if "has no attribute" in each["reason"]]
        return run

    def test_with_the_usual_methods(self, tmp_path):
        data = {"test_share": "auto", "legitimate": ["income"]}
        tables = {"data": data, "mitigation": {"budget": 4}, "rule": {"given": ["occupation"]}}
        assert self.whole_run(tmp_path, loans(3000, historical=1), **tables)["diagnosis"]

    def test_beside_a_live_model_and_an_incumbent(self, tmp_path):
        more = '[decisions]\ncolumn = "credit_score"\nfavourable_from = 660\n[reasons]\n'
        tables = {"gate": AUTO, "rule": {"max_gap": 0.4}}
        self.whole_run(tmp_path, loans(3000, proxy=0), more, **tables)
        run = self.whole_run(tmp_path, loans(3500, proxy=0), more, data={"drop": ["savings"]}, **tables)
        assert run["champion"]["rows"]

    def test_in_a_cross_fit(self, tmp_path):
        self.whole_run(
            tmp_path, loans(1000, historical=1), mitigation=CUT_OFFS, gate={"evidence": "cross_fit"}
        )

    def test_with_a_numeric_target(self, tmp_path):
        data = {"label": "income", "favourable": None, "better": "higher"}
        rule = {"metric": "mean_prediction", "max_gap": 0.01}
        self.whole_run(tmp_path, loans(1500, historical=1), data=data, rule=rule, mitigation={"budget": 2})

    @pytest.mark.parametrize("search", [{}, {"mitigation": CUT_OFFS}])
    def test_with_a_fitted_model(self, tmp_path, search):
        rows = champions.applicants(2000).assign(sex=["female", "male"] * 1000)
        fitted = str(champions.lightgbm(tmp_path, rows).path)
        model = {"fitted": fitted, "high_score": "unfavourable", "cutoff": 0.12}
        data = {"label": champions.LABEL, "favourable": [0], "row_id": None}
        assert self.whole_run(tmp_path, rows, data=data, model=model, **search)["fitted"]
