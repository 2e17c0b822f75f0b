"""How to fit and ask each public model, all on one kind of table, so that one set of tests covers them all."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
import torch

import mts_torch as mts

INPUTS, TARGET = ["feed", "heat", "level", "flow"], "quality"
TAGS = [*INPUTS, TARGET]
ROWS, ASKED_ROWS, LAB_RESULTS = 300, 24, 40


def plant(rows=ROWS, seed=0, asked=ASKED_ROWS):
    """Training rows and the rows that follow: two grades, two slow causes, and a target that bends."""
    random, count = np.random.default_rng(seed), rows + asked
    causes = pd.DataFrame(random.normal(size=(count, 2))).ewm(alpha=0.3).mean().to_numpy() * 2
    grade = np.arange(count) * 6 // rows % 2
    x = causes @ [[1.0, 0.6, -0.4, 0.2], [0.1, -0.7, 0.9, 1.1]] + np.outer(grade, [5, 3, -4, 2])
    y = np.sin(causes[:, 0]) + 0.5 * causes[:, 1] + 4 * grade
    values = np.column_stack([x, y]) + 0.1 * random.normal(size=(count, 5))
    values[rows + asked // 3, 1] += 4  # a faulty reading
    table = pd.DataFrame(values, pd.date_range("2024-01-01", periods=count, freq="15min"), TAGS)
    return table[:rows], table[rows:]


def inputs(table):
    return table.drop(columns=TARGET)


def with_gaps(table):
    """The same cells are hidden whatever the order of the columns and the rows that come with them."""
    steps = (table.index - pd.Timestamp("2024-01-01")) // pd.Timedelta("15min")
    return table.mask(pd.DataFrame({tag: steps % 7 == place for place, tag in enumerate(TAGS)}, table.index))


@dataclass(frozen=True)
class Case:
    """One public model.

    Attributes:
        options: For the constructor.
        fit: (model, training rows).
        ask: (model, training rows, later rows) gives a tensor whose first dimension is the later rows.
        units: The tag whose units the answer has, or a tag for each of its columns; None if it has no units.
        follow: For a model with a memory: like `ask`, but by taking the rows one at a time.
        variants: Other options that lead through other code.
    """

    options: dict
    fit: Callable
    ask: Callable
    units: str | list[str] | None = None
    follow: Callable | None = None
    variants: list[dict] = field(default_factory=list)


def fit_table(model, train):
    model.fit(train)


def fit_target(model, train):
    model.fit(inputs(train), train[TARGET])


def predict(model, train, rows):
    return model.predict(inputs(rows))


def fit_slow_target(model, train):
    model.fit(inputs(train), train[TARGET].where(np.arange(len(train)) % 3 == 0))


def standardised(model, train, rows):
    """A plain network, like `nn.Linear`, leaves names and units to its user."""
    return model.as_tensor(((rows - train.mean()) / train.std())[TAGS]).split([len(INPUTS), 1], 1)


def fit_in_own_loop(model, train):
    x, y = standardised(model, train, train)
    loss = mts.TransferLoss(copy.deepcopy(model.double().initialise(x, y[:, 0])), x)
    for _ in range(5):
        slopes = torch.autograd.grad(loss(model, model(x), y[:, 0]), list(model.parameters()))
        for parameter, slope in zip(model.parameters(), slopes, strict=True):
            parameter.data -= 0.1 * slope


def restart_stream(model, train):
    model.load_state_dict(mts.RStatistic(stride=model.stride).state_dict())
    model.update(train)


def follow_stream(model, train, rows):
    live = copy.deepcopy(model)
    return torch.cat([live.update(rows[row : row + 1]) for row in range(len(rows))])


def distance_to_selection(model, train, rows):
    """A selector keeps nothing, so it is judged by how near its rows come to later ones."""
    apart = model.as_tensor(rows[train.columns]).unsqueeze(1) - model.select(train).rows
    return (apart / model.as_tensor(train.std())).square().sum(-1).amin(1)


def follow_modes(model, train, rows):
    state, answers = model.end_state, []
    for row in (rows[place : place + 1] for place in range(len(rows))):
        answers.append(model.predict(row, state=state))
        _, state = model.filter(row, state=state)
    return torch.cat(answers)


def labs(train):
    return train[[TARGET]][:: len(train) // LAB_RESULTS]


def sensor_estimates(model, train, rows):
    estimates = model.predict(mts.read(inputs(pd.concat([train, rows])[rows.columns]), labs(train)))
    return model.as_tensor(estimates.loc[rows.index, ["estimate", "lower", "upper"]])


def follow_sensor(model, train, rows):
    live = model.stream()
    steps = [live.step(time, row.to_dict()) for time, row in inputs(rows).iterrows()]
    return model.as_tensor([[step.estimate, step.lower, step.upper] for step in steps])


def by_tag(values, table):
    """Columns that are in the order of the table's, in that of TAGS."""
    return values[:, table.columns.get_indexer(TAGS).tolist()]


PAPER = {"recipe": "paper"}
CASES = {
    "AANN": Case(
        {"sensors": 5, "bottleneck": 3, "steps": 5},
        fit_table,
        lambda model, train, rows: model.error(rows),
        variants=[PAPER],
    ),
    "Denoiser": Case(
        {},
        fit_table,
        lambda model, train, rows: model.score(with_gaps(rows)),
        variants=[PAPER],
    ),
    "FuzzyCMeans": Case(
        {"clusters": 3},
        fit_table,
        lambda model, train, rows: model(rows),
        variants=[{"clusters": "auto", "restarts": 3}],
    ),
    "FuzzyNetwork": Case(
        {"inputs": 4, "rules": 3},
        fit_in_own_loop,
        lambda model, train, rows: model(standardised(model, train, rows)[0]).detach(),
        variants=[{"consequents": "linear"}],
    ),
    "GaussianImputer": Case(
        {},
        lambda model, train: model.fit(with_gaps(train)),
        lambda model, train, rows: by_tag(model.transform(with_gaps(rows)), train),
        TAGS,
        variants=[PAPER, {"gaussians": 2}, {"lags": "auto"}, {"lags": 2, "causal": True}],
    ),
    "HybridAutomaton": Case(
        {},
        fit_table,
        lambda model, train, rows: by_tag(model.predict(rows, state=model.end_state), train),
        TAGS,
        follow_modes,
        variants=[{"mode_count": 2, "lags": 1}, PAPER],
    ),
    "LSSVM": Case({}, fit_target, predict, TARGET, variants=[PAPER, {"inducing": 80}]),
    "LSSVMEnsemble": Case({}, fit_target, predict, TARGET, variants=[PAPER, {"capacity": 200}]),
    "MultiRateFuzzy": Case({"rules": 2}, fit_slow_target, predict, TARGET, variants=[PAPER, {"rules": None}]),
    "RStatistic": Case(
        {},
        restart_stream,
        lambda model, train, rows: by_tag(copy.deepcopy(model).update(rows), rows),
        follow=follow_stream,
        variants=[{"stride": 3}],
    ),
    "SampleSelector": Case({"count": 30}, lambda model, train: None, distance_to_selection, variants=[PAPER]),
    "SensorValidator": Case(
        {"steps": 5},
        fit_table,
        lambda model, train, rows: by_tag(model.check(rows).corrected, rows),
        TAGS,
        variants=[PAPER],
    ),
    "SoftSensor": Case(
        {"target": TARGET, "lab_delay": 0},
        lambda model, train: model.fit(mts.read(inputs(train), labs(train))),
        sensor_estimates,
        TARGET,
        follow_sensor,
        variants=[{"model": model} for model in ("fuzzy", "ensemble", "modes")],
    ),
    "SVR": Case({"C": 1, "gamma": 5, "epsilon": 0.05}, fit_target, predict, TARGET, variants=[{"C": None}]),
}


def fitted(name, train, **options):
    model = getattr(mts, name)(**CASES[name].options | options)
    CASES[name].fit(model, train)
    return model


@cache
def usual(name):
    """The model fitted on the CPU to the usual plant, and its answer. Tests leave both as they are."""
    train, rows = plant()
    model = fitted(name, train)
    return model, CASES[name].ask(model, train, rows)


def assert_alike(answer, expected, share=1e-6):
    """Equal to within a share of the expected answer's spread."""
    torch.testing.assert_close(answer.cpu(), expected, rtol=0, atol=share * float(expected.detach().std(0).mean()))
