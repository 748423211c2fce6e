"""Diagnostics of a finished search: whether its best trial is on a boundary or a plateau."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cfbench._formatting.tables import format_config_value
from cfbench.experiment.search import ParameterSearch, Trial
from cfbench.report.tuning_tables import format_params, get_search_axes
from cfbench.tuning.bayesian_optimization import normalize_value
from cfbench.tuning.space import Range

# Losses within this relative tolerance of the best one count as equal to it.
_PLATEAU_TOLERANCE = 0.0005
# A value within this fraction of a range's length from either bound is on the boundary.
_BOUNDARY_MARGIN = 0.03


class SearchDiagnostic(NamedTuple):
    """A finding about one searched parameter.

    Attributes:
        message: The finding and its remedy, in sentences.
        boundary_label: A short form such as "reg (low)" if the best value is on a boundary.
    """

    message: str
    boundary_label: str = ""


def iter_search_diagnostics(search: ParameterSearch) -> Iterator[SearchDiagnostic]:
    """Yield at most one diagnostic for each numeric parameter, or tied group, of `search`."""
    if (best_trial := search.best_trial) is None:
        return
    for axis in get_search_axes(best_trial.params, search.tied_param_names):
        name, best_value = axis[0], best_trial.params[axis[0]]
        if isinstance(best_value, bool) or not isinstance(best_value, int | float):
            continue
        if search.settings.is_grid:
            yield from _diagnose_grid_axis(search, best_trial, axis)
        elif isinstance(bounds := search.search_space[name], Range):
            yield from _diagnose_range(name, best_value, bounds)


def _diagnose_grid_axis(
    search: ParameterSearch, best_trial: Trial, axis: tuple[str, ...]
) -> Iterator[SearchDiagnostic]:
    """Yield a diagnostic if `best_trial` is on a plateau along `axis`, or else at an end of it.

    `axis` names one parameter, or several tied ones. A plateau is three or more consecutive values
    that span a factor of at least 5, with the other parameters fixed at their best values.
    """
    name, best_value, axis_label = axis[0], best_trial.params[axis[0]], " and ".join(axis)
    # A curve is the loss by value of `name`, for one setting of the other parameters.
    curves: dict[str, dict[float, float]] = {}
    for trial in search.trials:
        if (value := trial.params[name]) is not None:
            curve = curves.setdefault(_format_other_params(trial, axis), {})
            curve[value] = search.compute_loss(trial)
    other_params = _format_other_params(best_trial, axis)
    best_curve = curves[other_params]
    values = sorted(best_curve)
    tolerance = _PLATEAU_TOLERANCE * abs(best_curve[best_value])
    max_loss = best_curve[best_value] + tolerance
    first = last = values.index(best_value)
    while first > 0 and best_curve[values[first - 1]] <= max_loss:
        first -= 1
    while last < len(values) - 1 and best_curve[values[last + 1]] <= max_loss:
        last += 1
    if last - first >= 2 and values[last] >= 5 * values[first]:
        plateau = values[first : last + 1]
        low, high = map(format_config_value, (plateau[0], plateau[-1]))
        finding = f"{axis_label} from {low} to {high} all score within {tolerance:.1g} of the best"
        losses_by_curve = (
            [curve[value] for value in plateau if value in curve] for curve in curves.values()
        )
        message = f"Plateau: with {other_params}, {finding}. With other settings it matters."
        if all(np.ptp(losses) <= tolerance for losses in losses_by_curve if losses):
            message = f"Plateau: {finding}, so the exact value does not matter."
        plateau_trials = [
            trial
            for trial in search.trials
            if _format_other_params(trial, axis) == other_params and trial.params[name] in plateau
        ]
        yield SearchDiagnostic(" ".join([message, *_describe_remarks(plateau_trials, name)]))
    elif len(values) > 1 and best_value != 0 and best_value in (values[0], values[-1]):
        is_low = best_value == values[0]
        extreme, direction = ("smallest", "smaller") if is_low else ("largest", "larger")
        yield SearchDiagnostic(
            f"Edge of the grid: {axis_label} = {format_config_value(best_value)} is the {extreme} "
            f"value tried. Try {direction} values in `grid` (--param).",
            f"{axis_label} ({'low' if is_low else 'high'})",
        )


def _describe_remarks(trials: Sequence[Trial], name: str) -> Iterator[str]:
    """Yield each remark of `trials`, with the values of parameter `name` at which it was made."""
    for remark in dict.fromkeys(remark for trial in trials for remark in trial.remarks):
        values = [trial.params[name] for trial in trials if remark in trial.remarks]
        bounds = dict.fromkeys(map(format_config_value, (min(values), max(values))))
        yield f"At {name} = {' to '.join(bounds)}: {remark}"


def _format_other_params(trial: Trial, axis: tuple[str, ...]) -> str:
    """Format the parameters of `trial` that are not in `axis`."""
    return format_params({name: value for name, value in trial.params.items() if name not in axis})


def _diagnose_range(name: str, best_value: float, bounds: Range) -> Iterator[SearchDiagnostic]:
    """Yield a diagnostic if `best_value` is not 0, and is near either end of `bounds`."""
    position = normalize_value(bounds, best_value)
    if best_value != 0 and not _BOUNDARY_MARGIN < position < 1 - _BOUNDARY_MARGIN:
        value, low, high = map(format_config_value, (best_value, bounds.low, bounds.high))
        yield SearchDiagnostic(
            f"Edge of the range: {name} = {value} is near an end of {low} to {high}. Try values "
            "beyond it in `grid` (--param).",
            f"{name} ({'low' if position < 0.5 else 'high'})",
        )
