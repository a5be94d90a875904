"""Under `serve`, arriving data goes to an inconclusive candidate in place of retraining."""

import pytest

from fairness_lib.governance.recording import commit, propose
from fairness_lib.jobs.run import retrain
from fairness_lib.policy.loading import load_policy
from fairness_lib.storage.store import Store
from support.serving import Serve, applicants, write_policy

pytestmark = pytest.mark.server


def test_a_new_file_proves_the_waiting_candidate(tmp_path, prefect_server):
    more = '[gate]\napproval = "auto"\nmax_looks = 4\n[trigger]\nsettle = "1 second"\nextend = true'
    policy, store = write_policy(tmp_path, "shadowed", more), Store.open(tmp_path / "store", create=True)
    applicants(1, rows=300).to_csv(tmp_path / "data" / "first.csv", index=False)
    first = commit(store, propose(store, retrain(store, load_policy(policy), "trainer")))
    assert first["verdict"] == "inconclusive"

    applicants(2).to_csv(tmp_path / "data" / "second.csv", index=False)
    with Serve(tmp_path, prefect_server.environment, policy) as serve:
        tasks = serve.task_names(serve.reach("shadowed", "Published"))
    assert serve.model("shadowed").current_run.extends == first["run"]
    assert not [name for name in tasks if "train" in name]
