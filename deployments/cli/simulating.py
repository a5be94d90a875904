"""`fairgate simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from fairgate.deployments.cli.common import DEFAULT_STORE, JsonOption, StoreOption, show_result, tell
from fairness_lib.errors import InputError

if TYPE_CHECKING:
    from fairness_lib.jobs.sweep import Sweep
    from fairness_lib.records.sweep import ComparedPoint

Amount = float | None


def simulate(
    context: typer.Context,
    scenario: Annotated[str, typer.Argument(help="loans, linear or gaussian_groups.")] = "loans",
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path("simulated"),
    rows: Annotated[int, Option(min=1, max=50_000_000)] = 20_000,
    seed: Annotated[int, Option(min=0)] = 0,
    historical: Annotated[Amount, Option(help="loans, 0 to 2: women earn less and get worse labels.")] = None,
    representation: Annotated[Amount, Option(help="loans, 0 to 2: few women are on file.")] = None,
    measurement: Annotated[Amount, Option(help="loans, 0 to 2: women's features are misrecorded.")] = None,
    aggregation: Annotated[Amount, Option(help="loans, 0 to 2: other features matter for women.")] = None,
    proxy: Annotated[Amount, Option(help="loans: chance that occupation follows sex (0.6).")] = None,
    p: Annotated[Amount, Option("--p", help="linear: share with a = 1 (0.5).")] = None,
    mu_scale: Annotated[Amount, Option(help="linear: how far a shifts xa (2).")] = None,
    beta_a: Annotated[Amount, Option(help="linear: weight of xa in y (1).")] = None,
    beta_z: Annotated[Amount, Option(help="linear: weight of xz in y (0.5).")] = None,
    sigma: Annotated[Amount, Option(help="linear: noise in y (0.1).")] = None,
    correlation: Annotated[Amount, Option(help="linear: of the noise in xa and xz (0.3).")] = None,
    groups: Annotated[int | None, Option(help="gaussian_groups: how many (2).")] = None,
    separation: Annotated[Amount, Option(help="gaussian_groups: distance between neighbours (2).")] = None,
    features: Annotated[int | None, Option(help="gaussian_groups: how many (2).")] = None,
    noise: Annotated[Amount, Option(help="gaussian_groups: noise in the label (1).")] = None,
    sweep: Annotated[str | None, Option(help="Vary this parameter, and plot the price of fairness.")] = None,
    values: Annotated[str | None, Option(help="With --sweep: its values, such as 0,0.5,1.")] = None,
    method: Annotated[list[str] | None, Option(help="With --sweep: a mitigation; repeatable.")] = None,
    attribute_use: Annotated[str | None, Option(help="With --sweep: audit, training or decision.")] = None,
    force: Annotated[bool, Option("--force", help="Replace existing files.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write data with known bias and a policy for it, or plot bias against the price of fairness."""
    from fairness_lib.jobs.scenarios import PARAMETERS, scenario_named

    chosen = scenario_named(scenario.replace("-", "_"))
    given = {
        name: value for name, value in context.params.items() if name in PARAMETERS and value is not None
    }
    settings = chosen.settings(given)
    document = {"scenario": chosen.name, "rows": rows, "seed": seed, "parameters": settings}
    if sweep is not None:
        from fairness_lib.jobs.sweep import Sweep

        plan = Sweep(chosen, settings, sweep.replace("-", "_"), rows, seed, method, attribute_use)
        points, table, chart = _swept(plan, values, output, store, force=force)
        document |= {"sweep": plan.parameter, "points": points, "table": str(table), "chart": str(chart)}
        text = "\n".join([*map(plan.sentence, points), f"Chart: {chart}"])
    elif values or method or attribute_use:
        raise InputError("--values, --method and --attribute-use go with --sweep.")
    else:
        paths = chosen.write(output, settings, rows=rows, seed=seed, store=store, force=force)
        document |= {name: str(path) for name, path in paths.items()}
        policy = paths["policy"]
        text = f"Wrote {paths['data']} and {policy}."
        if "unbiased" in paths:
            text += f" The labels as they would be without bias are in {paths['unbiased']}."
        text += f"\nNext: fairgate diagnose {policy}, or fairgate run {policy}"
    show_result(document, text, as_json)


def _swept(
    plan: "Sweep", values: str | None, folder: Path, store: str, *, force: bool
) -> tuple[list["ComparedPoint"], Path, Path]:
    import pandas as pd

    from fairness_lib.data.tables.writing import write_bytes, write_table
    from fairness_lib.jobs.outputs import refuse_overwrite, require_replaceable
    from fairness_lib.report.charts import sweep_chart

    try:
        numbers = [float(value) for value in values.split(",")] if values else None
    except ValueError:
        raise InputError(f"--values: {values!r} is not numbers joined by commas, such as 0,0.5,1.") from None
    steps = plan.steps(numbers)
    table, chart = (folder / f"{plan.scenario.name}-{plan.parameter}.{kind}" for kind in ("csv", "png"))
    refuse_overwrite([table, chart], force=force)
    for path in (table, chart):
        require_replaceable(path, lambda _: False, force=force, store=store)
    points: list[ComparedPoint] = []
    for value in steps:
        tell(f"Training at {plan.parameter} {value:g} ({len(points) + 1} of {len(steps)})")
        points.append(plan.measure(value))
    write_table(table, [pd.DataFrame(points)])
    write_bytes(chart, sweep_chart(points, plan.parameter, plan.policy.rule[0]))
    return points, table, chart
