"""SoftSensor: a slow, late lab quantity estimated at every row's time."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from torch import nn

from mts_torch.errors import InputError
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.records.clock import Duration, Time, describe_duration, to_nanoseconds
from mts_torch.records.conventions import Conventions
from mts_torch.records.record import Record
from mts_torch.sensor import attribution, options
from mts_torch.sensor.expression import checked_formulas
from mts_torch.sensor.inputs.condition import parse_condition
from mts_torch.sensor.progress import Progress, quiet
from mts_torch.sensor.replay import Replay
from mts_torch.sensor.serving import exports
from mts_torch.sensor.serving.delivery import check_record
from mts_torch.sensor.snapshot import SensorSnapshot
from mts_torch.sensor.state import SensorState
from mts_torch.sensor.stream import Stream
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan

if TYPE_CHECKING:
    from mts_torch.fuzzy.rules import RuleBase


class SoftSensor(FittedModule):
    """An online mixture of kernel, fuzzy and per-mode members on learned dynamics, with a 90% interval and a status.

    It is causal: after training, the estimate for a time depends only on what was known at that time. Wherever an
    option names tags, `*` and `?` are wildcards.

    Args:
        target: The lab quantity.
        lab_delay: From sample to result, such as "2h" or 0. Needed unless the results have reported times.
        inputs: The tags to use. By default, as many as the lab results support.
        model: "auto" mixes all members; "lssvm", "fuzzy", "ensemble" or "modes" uses that method alone, and so does
            "gru", "tcn" or a name in `networks`.
        networks: Your own networks, which join the mixture of "auto": a factory for each name. It takes the number of
            tags, and gives a module from standardised float32 lag features, (rows, lags, tags) with the oldest lag
            first, to (rows,). One that fails is left out of the mixture with a warning.
        calculated: Further tags, as expressions of others, such as {"ratio": "reflux / feed"}.
        delays: How late other tags are known, such as {"analyser": "15min"}.
        lab_columns: The other columns that come from the lab, or "none". Needed where one table has a result on
            nearly every row.
        running: When the unit runs, such as "feed > 50". By default shutdowns are found from the data.
        exclude_tags: Tags never to use.
        exclude_periods: (start, end) pairs that are neither learnt from nor trusted.
        gain_signs: The sign, "+" or "-", that a tag's steady-state gain must have.
        limits: The target's physical (low, high); either may be None.
        spec: Its specification limits, likewise. Estimates then carry `off_spec`.
        longest_lag: The longest that a dead time may be, and the furthest that the windows may reach, such as "2h". By
            default dead times are searched for out to a quarter of the training record.
        compare: The tag of the plant's present inferential. It is never an input, and a backtest has it as a rival.
        composite: Each result is the mean over this long, such as "8h", up to its sample time. The estimate stays
            instantaneous. Columns of start and end in the lab's file say so too, and count for more.
        seed: Of every random start.
        device: "cpu" (the default), "cuda", "cuda:N", or "auto" for the faster at the size of the job.
    """

    def __init__(
        self,
        target: str,
        lab_delay: Duration | None = None,
        *,
        inputs: Sequence[str] | None = None,
        model: str = "auto",
        networks: Mapping[str, Callable[[int], nn.Module]] | None = None,
        calculated: Mapping[str, str] | None = None,
        delays: Mapping[str, Duration] | None = None,
        lab_columns: Sequence[str] | None = None,
        running: str | None = None,
        exclude_tags: Sequence[str] | None = None,
        exclude_periods: Sequence[Sequence[Time]] | None = None,
        gain_signs: Mapping[str, str | int] | None = None,
        limits: Sequence[float | None] | None = None,
        spec: Sequence[float | None] | None = None,
        longest_lag: Duration | None = None,
        compare: str | None = None,
        composite: Duration | None = None,
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.networks = options.networks(networks)
        if model not in (models := list(dict.fromkeys([*options.MODELS, *self.networks]))):
            raise InputError(f"There is no model {model!r}. Use one of {', '.join(models)}.")
        if not isinstance(seed, int) or not 0 <= seed < 2**63:
            raise InputError(f"The seed is {seed!r}. Give a whole number from 0 to 2**63 - 1.")
        self.target, self.model, self.seed = str(target), model, seed
        self.lab_delay = None if lab_delay is None else options.duration_text(lab_delay)
        self.composite = None if composite is None else options.duration_text(composite)
        self.inputs = options.names("inputs", inputs)
        self.exclude_tags = options.names("exclude_tags", exclude_tags) or []
        self.calculated = checked_formulas(options.by_tag("calculated", calculated, "{ratio: reflux / feed}"))
        given_delays = options.by_tag("delays", delays, "{analyser: 15min}")
        self.delays = {tag: options.duration_text(delay) for tag, delay in given_delays.items()}
        self.lab_columns = options.lab_columns(lab_columns)
        given_signs = options.by_tag("gain_signs", gain_signs, "{reflux: +}")
        self.gain_signs = {tag: options.gain_sign(tag, sign) for tag, sign in given_signs.items()}
        if self.gain_signs and model not in ("auto", "lssvm"):
            raise InputError(f"The {model} model cannot keep to gain signs. Use --model auto or lssvm.")
        self.longest_lag = options.optional_duration("longest_lag", longest_lag)
        self.compare = options.one_name("compare", compare)
        if self.gain_signs and self.networks and model == "auto":
            raise InputError("A network cannot keep to gain signs. Leave out one of the two.")
        self.running = None if running is None else str(running)
        if self.running is not None:
            parse_condition(self.running)
        self.exclude_periods, self.limits = options.periods(exclude_periods), options.bounds("limits", limits)
        self.state = SensorState(self.device, self.networks)
        self.spec = spec

    @property
    def spec(self) -> Sequence[float | None] | None:
        """The specification limits as (low, high), or None. They may be changed without a new fit."""
        return self._spec

    @spec.setter
    def spec(self, value: Sequence[float | None] | None) -> None:
        checked = options.bounds("specification limits", value)
        self._spec = None if checked == [None, None] else checked

    def config(self) -> dict[str, Any]:
        """The arguments as JSON, so `networks` has only the names. See `arguments`."""
        return super().config() | {"networks": list(self.networks)}

    def arguments(self) -> dict[str, Any]:
        """Those that make another like it, but for the device."""
        return super().config()

    @job
    def fit(
        self, record: Record, until: Time | None = None, *, reference: Self | None = None, progress: Progress = quiet
    ) -> Self:
        """Learn from what was known at or before `until`, by default the time of the last row.

        Args:
            reference: A sister unit's sensor with the same tag names and units. Its best network joins the
                mixture, and gets weight as far as it predicts this unit's results.
        """
        from mts_torch.training.trainer import fit_quietly

        fit_quietly(self, record, until, reference=reference, progress=progress)
        return self

    def stages(
        self,
        record: Record,
        until: Time | None = None,
        *,
        reference: Self | None = None,
        progress: Progress = quiet,
        ranks: Ranks = ALONE,
    ) -> Plan[None]:
        """The stages of `fit`. The sensor changes only after the last, or in a preview."""
        from mts_torch.sensor.fit import fit_state

        check_record(record)
        sister = None
        if reference is not None:
            if not isinstance(reference, SoftSensor):
                raise InputError(f"The reference is a {type(reference).__name__}. Give a fitted soft sensor.")
            if self.gain_signs:
                raise InputError("A reference's network cannot keep to gain signs. Leave out one of the two.")
            sister = reference.snapshot().mixture
        end, show = None if until is None else to_nanoseconds(until, record.zone), partial(setattr, self, "state")
        self.state = yield from fit_state(self.arguments(), record, end, sister, self.device, progress, ranks, show)

    @job
    def predict(self, record: Record, *, progress: Progress = quiet) -> pd.DataFrame:
        """estimate, lower, upper, status and reason at each row's time, learning lab results as they became known.

        It carries on from the end of training and leaves the sensor as it was. Earlier rows are in sample, with
        the status "training". With `spec`, a last column `off_spec` is the probability that a lab result would be
        outside those limits.
        """
        export = exports.checked_export(self.fitted_state(), record)
        return exports.predict(self.state.copy(), export, self.spec, progress)

    @job
    def explain(self, record: Record, start: Time, end: Time, *, progress: Progress = quiet) -> pd.Series:
        """Why the estimate moved: each tag's part and the "lab correction", in the target's unit and largest first.

        They add up to the change of `predict`'s estimate from `start` to `end`. The sensor stays as it was.
        """
        export = exports.checked_export(self.fitted_state(), record)
        return attribution.explain(self.state.copy(), export, start, end, progress)

    def forward(self, record: Record) -> pd.DataFrame:
        return self.predict(record)

    def stream(self) -> Stream:
        """A live sensor that carries on from the end of training. This one stays as it is."""
        return Stream(self.copy())

    @property
    def tags(self) -> list[str]:
        """The tags that `predict` needs: those in use or calculated from, and those watched for shutdowns or later."""
        return self.fitted_state().config.measured

    @property
    def leaks(self) -> dict[str, pd.Timedelta]:
        """The tags that the fit found to show lab results before they are reported, and how late it takes each."""
        return {leak.tag: pd.Timedelta(leak.delay) for leak in self.fitted_state().config.leaks}

    @property
    def dead_times(self) -> dict[str, pd.Timedelta]:
        """The tags that act only after a long dead time, and how far back the windows of each begin."""
        return {tag: pd.Timedelta(time) for tag, time in self.fitted_state().config.dead_times.items()}

    @property
    def conventions(self) -> Conventions:
        """How its training data was read, for `mts.read(..., like=sensor)`."""
        return self.fitted_state().config.conventions

    def rules(self) -> "RuleBase":
        """The fuzzy member's rules as fitted, as IF-THEN text in plant units."""
        member, config = self.snapshot().mixture.fuzzy_member(), self.state.config
        late = {tag: f"{tag}(t - {describe_duration(time)})" for tag, time in config.dead_times.items()}
        names = [average.name([late.get(tag, tag) for tag in config.tags]) for average in member.averages]
        return member.model.rules(names, [config.target])

    def snapshot(self, *, ahead: bool = False) -> SensorSnapshot:
        """The sensor as it stands, to be read.

        Args:
            ahead: As it will stand on the CPU once the results that have been sampled are reported, which is how an
                export starts.
        """
        if not ahead:
            return self.fitted_state().snapshot()
        replay = Replay(self.fitted_state().copy().cpu())
        replay.learn_waiting()
        return replay.state.copy().snapshot()

    def copy(self) -> Self:
        """A fitted sensor that shares nothing with this one."""
        self.fitted_state()
        twin = type(self)(**self.arguments(), device=self.device)
        twin.state = self.state.copy()
        return twin

    def fitted_state(self) -> SensorState:
        if not self.state.fitted:
            raise InputError("This SoftSensor is not fitted. Call fit(record) first.")
        return self.state
