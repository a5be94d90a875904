from fairness_lib.pipeline import order as _order
from fairness_lib.pipeline.order import select_model  # noqa: F401


def evaluate(dataset, policy, selection):  # type: ignore[no-untyped-def]
    return _order._reaudit(_order.Runner(), policy, _order.Result.of(dataset), selection)


def cross_fit(dataset, policy):  # type: ignore[no-untyped-def]
    return _order.cross_fit(policy, _order.Result.of(dataset)).compute()  # MOVED
