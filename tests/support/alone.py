"""A program for `test_library.py`, which any installation can run: it prints a job's findings as JSON."""

import io
import json
import shutil
import sys
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd

import fairness_lib
from fairness_lib import InputError, InputWarning, Refusal, Rule, audit_decisions, audit_predictions
from fairness_lib.data.simulation import loans

FIXTURES = Path(__file__).parents[1] / "fixtures"
PARITY = Rule("demographic_parity", by="sex", max_gap=0.2)


def applicants():
    """Rows with blanks in text, numbers and flags, in the types that this pandas reads them as."""
    rows = loans(rows=3000)
    at = np.arange(len(rows))
    rows = rows.assign(
        sex=rows["sex"].mask(at % 40 == 0),
        area=pd.Series(np.array(["north", "south", "None", "nan"])[at % 4]).mask(at % 31 == 0),
        person=[f"P{each // 2}" for each in at],
        paid=rows["repaid"] == "yes",
        seen=rows["income"] > rows["income"].quantile(0.3),
        hired=pd.Series(at % 3 > 0, dtype=object).mask(at % 50 == 0),
        band=np.array(["red", "amber", "green"])[at * 7 % 11 % 3],
    )
    rows["hired"] = rows["hired"].where(rows["seen"])
    return pd.read_csv(io.StringIO(rows.to_csv(index=False)), keep_default_na=False, na_values=[""])


def installed():
    versions = {each.name: each.version for each in metadata.distributions()}
    return {"versions": versions, "files": list(map(str, metadata.files("fairness-lib")))}


def audits():
    rows = applicants()
    untouched, groups, seen = rows.copy(deep=True), rows[["sex", "area"]], rows["seen"]
    odds = Rule("equalized_odds", by=["sex", "area"], max_gap=0.2)
    within = Rule("demographic_parity", by="sex", within="area", min_ratio=0.8)
    means = [Rule("mean_prediction", by="area", max_gap=0.3)]
    results = {
        "labels": audit_decisions(seen, groups, rules=[PARITY, odds, within], labels=rows["paid"]),
        "people": audit_decisions(
            seen, groups, rules=[PARITY], ids=rows["person"], weights=rows.index % 3 + 1
        ),
        "categories": audit_decisions(
            seen, groups.astype("category"), rules=[PARITY], clusters=rows["person"]
        ),
        "nullable": audit_decisions(seen.convert_dtypes(), groups.convert_dtypes(), rules=[PARITY]),
        "levels": audit_decisions(rows["band"], groups, rules=[PARITY], levels=["red", "amber", "green"]),
        "stages": audit_decisions(rows[["seen", "hired"]], groups, rules=[PARITY]),
        "pools": audit_decisions(seen, groups, rules=[PARITY], pools=rows.index // 30),
        "numbers": audit_predictions(rows["debt_ratio"].fillna(0), groups, rules=means, better="lower"),
    }
    pd.testing.assert_frame_equal(rows, untouched)
    return {name: [each.to_dict(), repr(each), len(each.groups)] for name, each in results.items()}


def decisions():
    """Each model in the kept stores, on a frame with more blanks and on one person; or its refusal."""
    found = {}
    for kept in sorted(FIXTURES.glob("*/expected.json")):
        with tempfile.TemporaryDirectory() as folder:
            store = shutil.copytree(kept.parent, Path(folder, "store"))
            for name, then in json.loads(kept.read_text()).get("models", {}).items():
                rows = pd.DataFrame(then["rows"])
                holed = rows.mask(np.eye(*rows.shape, dtype=bool))
                found[f"{kept.parent.name} {name}"] = outcome(decided, name, store, rows, holed)
    return found


def decided(name, store, rows, holed):
    model = fairness_lib.load_model(name, store)
    return {
        "frame": json.loads(model.predict(rows).to_json()),
        "blanks": outcome(lambda: json.loads(model.predict(holed).to_json())),
        "one": model.decide(rows.iloc[0].to_dict()),
    }


def reasons(store):
    rows = applicants()[:40].assign(applicant=[None, *range(39)])
    model = fairness_lib.load_model("loans", store)
    return [json.loads(model.predict(rows, reasons=True).to_json()), model.decide(rows.iloc[1], reasons=True)]


def lacks():
    rows = applicants()
    seen, groups = rows["seen"], rows[["sex"]]
    audit = audit_decisions(seen, groups, rules=[PARITY])
    policy = {
        "name": "loans",
        "data": {"label": "repaid", "favourable": "yes", "features": ["income", "debt_ratio"]},
        "sensitive": {"sex": {}},
        "rule": [{"metric": "demographic_parity", "by": "sex", "max_gap": 0.2}],
    }
    from fairness_lib import mitigation

    return {
        "notebook": audit._repr_html_(),
        "report": outcome(audit.save_report, "report.html"),
        "diagnose": outcome(getattr, fairness_lib, "diagnose"),
        "mitigation": outcome(getattr, mitigation, mitigation.__all__[0]),
        "trial": outcome(lambda: fairness_lib.run_policy(policy, rows)),
        "swapped": outcome(lambda: fairness_lib.swapped.__name__),
    }


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except (InputError, Refusal) as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", InputWarning)
    # pandas 2 then warns wherever a change would reach another frame, which under pandas 3 it does not.
    pd.options.mode.copy_on_write = "warn"
    warnings.filterwarnings("error", category=FutureWarning, module="fairness_lib")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
