"""Finding the formula of few terms that follows a sensor best, from what the sensor's own file holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mts_torch.errors import InputError
from mts_torch.export.bias import BiasUpdate, recommend
from mts_torch.export.formula import Formula, Input, Rules, Term
from mts_torch.export.frozen import FrozenSensor
from mts_torch.export.terms import Filter, choose, rounded, window_loads
from mts_torch.numerics.checks import check_choice, check_count
from mts_torch.sensor.arrivals import Floats

USUAL_TERMS = {"linear": 8, "fuzzy": 20}
TOLERANCE = 0.02  # of the sensor's squared error; a term that brings less is left out
IDLE_EFFECT = 0.1  # of the same; a tag that moves the estimate by less is idle, unless the results show that it matters


def reduce_sensor(frozen: FrozenSensor, form: str, terms: int | None) -> Formula:
    """Fit to the sensor's estimates at its lab results and at its latest rows.

    Those estimates are free of the lab's noise and of drift, so terms can be chosen among thousands.
    """
    form = check_choice("form", form, USUAL_TERMS)
    most = USUAL_TERMS[form] if terms is None else check_count("terms", terms)
    config, mixture = frozen.config, frozen.mixture
    lag_features, loads = _examples(frozen), window_loads(config.basis.lags, frozen.responses)
    target = frozen.settled(lag_features)
    rules = _rules(frozen, loads) if form == "fuzzy" else None
    read = {*_acting_tags(frozen), *(own.column for own in (rules.filters if rules else []))}
    outputs = {
        _filter(frozen, column, *shape): lag_features[:, :, column] @ load * config.statistics.scale[column]
        for column in sorted(read)
        for shape, load in loads.items()
    }
    candidates, shares = [Term(1.0, own, None) for own in outputs], np.empty(0)
    if rules:
        shares = rules.shares(outputs)
        candidates += [Term(1.0, own, rule) for rule in range(len(shares)) for own in (None, *rules.filters)]

    def keeps_signs(chosen: Sequence[int], gains: Floats) -> bool:
        columns = [own.column if (own := candidates[place].filter) else 0 for place in chosen]
        return bool((np.bincount(columns, gains, len(config.signs)) * config.signs >= 0).all())

    table = np.reshape([term(outputs, shares) for term in candidates], (-1, len(lag_features))).T
    chosen, gains = choose(table, target, most, TOLERANCE * frozen.error**2, keeps_signs)
    kept = [candidates[place]._replace(gain=rounded(gain)) for place, gain in zip(chosen, gains, strict=True)]
    constant = rounded((target - table[:, chosen] @ gains).mean(), frozen.error)
    in_use = rules if any(term.rule is not None for term in kept) else None
    formula = Formula({}, in_use, constant, kept, BiasUpdate(0, 0, 0))
    unbiased = formula.unbiased(outputs, len(lag_features))[: len(mixture.labs)]
    update = recommend(frozen.snapshot, unbiased, frozen.error)
    return replace(
        formula,
        inputs={own.column: _input(frozen, own.column) for own in formula.filters},
        update=update._replace(start=rounded(update.start, frozen.error)),
    )


def _acting_tags(frozen: FrozenSensor) -> list[int]:
    """Among an idle tag's many filters, one would fit what the other terms leave by chance."""
    effects = frozen.mixture.contributions * (frozen.config.std / frozen.error) ** 2
    return np.flatnonzero(effects > np.where(frozen.mixture.relevant, 0, IDLE_EFFECT)).tolist()


def _filter(frozen: FrozenSensor, column: int, dead: int, lag: int) -> Filter:
    """From a dead time within the tag's windows, which may themselves lie a dead time back."""
    return Filter(column, frozen.shifts[column] + dead, lag)


def _examples(frozen: FrozenSensor) -> Floats:
    """The lag features of the stored results, then those of recent rows on which the unit ran."""
    return np.concatenate([frozen.mixture.labs.lag_features, frozen.snapshot.recent.clip(*frozen.bounds)])


def _rules(frozen: FrozenSensor, loads: dict[tuple[int, int], Floats]) -> Rules:
    """The fuzzy member's rules, with the nearest filter in place of each of its moving averages."""
    member, statistics = frozen.mixture.fuzzy_member(), frozen.config.statistics
    network, scaler = member.model.network, member.model.x_scaler
    if network is None or not scaler.std.all():
        raise InputError("The fuzzy member reads a tag that never changed. Use --form linear.")
    columns = [average.column for average in member.averages]
    averages = member.projection.numpy().reshape(len(frozen.responses), len(statistics.tags), -1).sum(1).T
    steps, shapes = frozen.responses.cumsum(1), np.array(list(loads.values()))
    filters = [
        _filter(frozen, column, *list(loads)[np.square((shapes - average / average.sum()) @ steps).sum(1).argmin()])
        for column, average in zip(columns, averages, strict=True)
    ]
    centres = scaler.inverse(network.centres).numpy() - statistics.centre[columns]
    widths = (network.log_widths.exp() * scaler.std).numpy()
    return Rules(filters, np.vectorize(rounded)(centres, scaler.std.numpy()), np.vectorize(rounded)(widths))


def _input(frozen: FrozenSensor, column: int) -> Input:
    statistics, limits = frozen.config.statistics, frozen.limits
    centre, scale = statistics.centre[column], statistics.scale[column]
    low, high = centre + scale * frozen.bounds[:, column]
    least, most = limits.middle[column] + np.array([-1, 1]) * limits.far[column]
    # The bounds follow real drift, and may have left the range outside which the sensor takes a reading for a spike.
    least, most = min(least, low - scale), max(most, high + scale)
    least, most, low, high = (rounded(number, 1000 * scale) for number in (least, most, low, high))
    failed_below = limits.failed_below[column]
    applies = failed_below >= 0 and least < failed_below and most > -failed_below
    failed_below = rounded(failed_below, 1000 * scale) if applies else -1.0
    return Input((least, most), failed_below, (low, high), rounded(centre, scale))
