"""Every public way to compute with tensors, as a function of a module and rows of the plant, (rows, 5)."""

import copy
from functools import cache

import torch
from torch import nn

import mts_torch as mts
from tests.contract.cases import fitted, inputs, plant, usual, with_gaps

TRAIN, LATER = plant()
SHORT = plant(120)[0]
GAPS = torch.tensor(with_gaps(TRAIN).isna().to_numpy())


def gappy(rows):
    return rows.masked_fill(GAPS[: len(rows)], torch.nan)


def xy(rows):
    return rows[:, :4], rows[:, 4]


def of_rows(method):
    return lambda model, rows: getattr(model, method)(rows)


def of_inputs(method):
    return lambda model, rows: getattr(model, method)(rows[:, :4])


def of_labelled(method):
    return lambda model, rows: getattr(model, method)(*xy(rows))


def of_gappy(method):
    return lambda model, rows: getattr(model, method)(gappy(rows))


def refit_and_predict(model, rows):
    """Tuned hyperparameters would move under finite differences, so they are given."""
    return mts.LSSVM(width=2, gamma=10).to(model.dtype).fit(*xy(rows)).predict(rows[:, :4] + 0.1)


def transfer_loss():
    network = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1), nn.Flatten(0)).double()
    draws = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.3, generator=draws)
    loss = mts.TransferLoss(network, inputs(TRAIN))
    nn.init.constant_(network[0].bias, 0.5)
    return nn.ModuleDict({"network": network, "loss": loss})


# These must have right derivatives.
DIFFERENTIABLE = {
    "AANN": {
        "forward": of_rows("forward"),
        "encode": of_rows("encode"),
        "decode": lambda model, rows: model.decode(rows[:, :3] / 5),
        "error": of_rows("error"),
    },
    "Denoiser": {"score": of_rows("score"), "assess": lambda model, rows: model.assess(gappy(rows))[:2]},
    "FuzzyCMeans": {"forward": of_rows("forward")},
    "FuzzyCMeansLayer": {"forward": of_rows("forward"), "loss": of_rows("loss")},
    "FuzzyNetwork": {name: of_inputs(name) for name in ("forward", "firing_strengths", "basis")},
    "GaussianImputer": {"transform": of_gappy("transform"), "fill": of_gappy("fill")},
    "LSSVM": {"predict": of_inputs("predict"), "predict_std": of_inputs("predict_std"), "fit": refit_and_predict},
    "LSSVMEnsemble": {"predict": of_inputs("predict")},
    "LSSVMLayer": {
        "forward": lambda model, rows: model(*xy(rows), rows[:, :4] + 0.1),
        "leave_one_out": of_labelled("leave_one_out"),
        "loss": of_labelled("loss"),
    },
    "MultiRateFuzzy": {name: of_inputs(name) for name in ("predict", "basis", "standardise")},
    "SensorValidator": {"check": lambda model, rows: model.check(rows)[1:4], "fill": of_gappy("fill")},
    "SVR": {"predict": of_inputs("predict")},
    "TransferLoss": {"forward": lambda both, rows: both.loss(both.network, both.network(rows[:, :4]), rows[:, 4])},
    "wavelet_transform": {"call": lambda _, rows: mts.wavelet_transform(gappy(rows).T, [1, 2]).to(rows.dtype)},
}
# Fitted with other options, which lead through other code.
VARIANTS = {
    "GaussianImputer": [{"lags": 2, "gaussians": 2}],
    "LSSVM": [{"inducing": 40}, {"recipe": "paper"}],
}
# The layers and networks, which must also compile whole.
LAYERS = {
    "AANN": lambda: usual("AANN")[0],
    "FuzzyCMeansLayer": lambda: mts.FuzzyCMeansLayer(5, 3).double(),
    "FuzzyNetwork": lambda: mts.FuzzyNetwork(4, 3, consequents="linear").double().initialise(inputs(TRAIN)),
    "LSSVMLayer": lambda: mts.LSSVMLayer().double(),
    "TransferLoss": transfer_loss,
}
# These must say that they cannot carry a gradient.
REFUSING = {
    "AANN": {"fit": of_rows("fit")},
    "Denoiser": {"fit": of_rows("fit"), "explain": of_rows("explain")},
    "FuzzyCMeans": {"fit": of_rows("fit")},
    "GaussianImputer": {"fit": of_rows("fit"), "sample": of_gappy("sample")},
    "HybridAutomaton": {
        **{name: of_rows(name) for name in ("fit", "filter", "predict", "smooth")},
        **{
            name: lambda model, rows, name=name: getattr(model, name)(rows[:, :0])
            for name in ("simulate", "simulate_modes")
        },
    },
    "LSSVM": {"update": of_labelled("update")},
    "LSSVMEnsemble": {"fit": of_labelled("fit"), "update": of_labelled("update")},
    "MultiRateFuzzy": {name: of_labelled(name) for name in ("fit", "update", "fill")},
    "RStatistic": {"update": of_rows("update")},
    "SampleSelector": {"select": of_rows("select")},
    "SensorValidator": {
        **{name: of_rows(name) for name in ("fit", "update")},
        "follow": lambda model, rows: model.follow(rows, 200),
    },
    "SVR": {"fit": of_labelled("fit")},
    "lipschitz_exponents": {"call": lambda _, rows: mts.lipschitz_exponents(rows, [3])},
    "r_statistic": {"call": lambda _, rows: mts.r_statistic(rows)},
}
# These give no real numbers, so they take any tensor and have no derivative to get wrong.
DISCRETE = {
    "Denoiser": {"flag": of_rows("flag")},
    "FuzzyCMeansLayer": {"initialise": of_rows("initialise")},
    "FuzzyNetwork": {"initialise": of_labelled("initialise")},
    "find_switches": {"call": lambda _, rows: mts.find_switches(rows)},
    "switch_kinds": {"call": lambda _, rows: mts.switch_kinds(rows, [3])},
}
# The other public names, and what they take in place of rows as a tensor.
WITHOUT_TENSORS = {
    "records and files": "Record read locked SoftSensor SensorGroup LagDataset backtest",
    "a model": "save load export_onnx export_formula NetworkTraining",
    "a message": "InputError PartialFailure",
}


class Caller(nn.Module):
    """A parent of a copy of the module, whose forward pass makes calls of it and joins their answers."""

    def __init__(self, module, *calls):
        super().__init__()
        self.module, self.calls = copy.deepcopy(module), calls

    def forward(self, rows):
        answers = [call(self.module, rows) for call in self.calls]
        parts = [part for answer in answers for part in (answer if isinstance(answer, tuple) else [answer])]
        return torch.cat([part.flatten() for part in parts])


@cache
def module_of(name, **options):
    """None for a function. Tests leave the module as it is."""
    if name in LAYERS:
        return LAYERS[name]()
    if options:
        return fitted(name, SHORT, **options)
    return usual(name)[0] if name[0].isupper() else None
