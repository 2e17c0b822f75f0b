"""Soft sensors from fast plant tags and slow, late lab results.

Names are imported on first use, so that reading a file or printing help does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mts_torch.automaton.hybrid import HybridAutomaton as HybridAutomaton
    from mts_torch.changepoints.detect import find_switches as find_switches
    from mts_torch.changepoints.wavelets import lipschitz_exponents as lipschitz_exponents
    from mts_torch.changepoints.wavelets import switch_kinds as switch_kinds
    from mts_torch.changepoints.wavelets import wavelet_transform as wavelet_transform
    from mts_torch.cleaning.denoiser import Denoiser as Denoiser
    from mts_torch.cleaning.imputer import GaussianImputer as GaussianImputer
    from mts_torch.errors import InputError as InputError
    from mts_torch.errors import PartialFailure as PartialFailure
    from mts_torch.export.formula_file import export_formula as export_formula
    from mts_torch.export.onnx_file import export_onnx as export_onnx
    from mts_torch.files import locked as locked
    from mts_torch.fuzzy.loss import TransferLoss as TransferLoss
    from mts_torch.fuzzy.multirate import MultiRateFuzzy as MultiRateFuzzy
    from mts_torch.fuzzy.network import FuzzyNetwork as FuzzyNetwork
    from mts_torch.kernel.ensemble import LSSVMEnsemble as LSSVMEnsemble
    from mts_torch.kernel.layer import LSSVMLayer as LSSVMLayer
    from mts_torch.kernel.lssvm import LSSVM as LSSVM
    from mts_torch.kernel.svr import SVR as SVR
    from mts_torch.numerics.fuzzy_c_means import FuzzyCMeans as FuzzyCMeans
    from mts_torch.numerics.fuzzy_c_means_layer import FuzzyCMeansLayer as FuzzyCMeansLayer
    from mts_torch.records.read import read as read
    from mts_torch.records.record import Record as Record
    from mts_torch.selection.r_statistic import RStatistic as RStatistic
    from mts_torch.selection.r_statistic import r_statistic as r_statistic
    from mts_torch.selection.selector import SampleSelector as SampleSelector
    from mts_torch.sensor.backtest import backtest as backtest
    from mts_torch.sensor.dataset import LagDataset as LagDataset
    from mts_torch.sensor.group import SensorGroup as SensorGroup
    from mts_torch.sensor.soft_sensor import SoftSensor as SoftSensor
    from mts_torch.storage.model_file import load as load
    from mts_torch.storage.model_file import save as save
    from mts_torch.training.network_training import NetworkTraining as NetworkTraining
    from mts_torch.validation.aann import AANN as AANN
    from mts_torch.validation.validator import SensorValidator as SensorValidator

_MODULES = {
    "AANN": "validation.aann",
    "Denoiser": "cleaning.denoiser",
    "FuzzyCMeans": "numerics.fuzzy_c_means",
    "FuzzyCMeansLayer": "numerics.fuzzy_c_means_layer",
    "FuzzyNetwork": "fuzzy.network",
    "GaussianImputer": "cleaning.imputer",
    "HybridAutomaton": "automaton.hybrid",
    "InputError": "errors",
    "LagDataset": "sensor.dataset",
    "LSSVM": "kernel.lssvm",
    "LSSVMEnsemble": "kernel.ensemble",
    "LSSVMLayer": "kernel.layer",
    "MultiRateFuzzy": "fuzzy.multirate",
    "NetworkTraining": "training.network_training",
    "PartialFailure": "errors",
    "RStatistic": "selection.r_statistic",
    "Record": "records.record",
    "SampleSelector": "selection.selector",
    "SensorGroup": "sensor.group",
    "SensorValidator": "validation.validator",
    "SVR": "kernel.svr",
    "SoftSensor": "sensor.soft_sensor",
    "TransferLoss": "fuzzy.loss",
    "backtest": "sensor.backtest",
    "export_formula": "export.formula_file",
    "export_onnx": "export.onnx_file",
    "find_switches": "changepoints.detect",
    "lipschitz_exponents": "changepoints.wavelets",
    "load": "storage.model_file",
    "locked": "files",
    "r_statistic": "selection.r_statistic",
    "read": "records.read",
    "save": "storage.model_file",
    "switch_kinds": "changepoints.wavelets",
    "wavelet_transform": "changepoints.wavelets",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
