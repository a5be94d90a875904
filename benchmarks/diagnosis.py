"""How often a diagnosis names the source of bias that was switched on, and no other."""

from collections import Counter

from fairness_lib import diagnose
from fairness_lib.data.simulation import loans

SOURCES = ("historical", "representation", "measurement", "aggregation")


def sources_named(rows: int, seed: int, strengths: dict[str, float]) -> str:
    data = loans(rows=rows, seed=seed, **strengths)
    features = data.drop(columns=["applicant", "sex", "repaid"])
    result = diagnose(features, data.repaid == "yes", data[["sex"]], seed=seed)
    return " + ".join(finding["source"] for finding in result["findings"]) or "nothing"


if __name__ == "__main__":
    for rows in (2_000, 20_000):
        for strengths in [{}, *({source: 1.0} for source in SOURCES)]:
            named = Counter(sources_named(rows, seed, strengths) for seed in range(10))
            print(f"{rows:6,} rows, {next(iter(strengths), 'none'):14} on: named {dict(named)}")
