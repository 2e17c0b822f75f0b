"""The special rules that `ablate automaton` switches off, by the suite that measures them."""

from typing import NamedTuple


class Rule(NamedTuple):
    """The first `expression` in a function of mts_torch, and what stands there `without` the rule.

    `without` must change no state. For an expression that works in place and gives None, it is 0.
    """

    function: str
    name: str
    expression: str
    without: str


def _in(function: str, *rules: tuple[str, str, str]) -> list[Rule]:
    return [Rule(function, *rule) for rule in rules]


RULES = {
    "switches": [
        *_in(
            "changepoints.trends:trend_change_points",
            ("held readings", "without_holds(channel)", "channel"),
            ("spikes", "without_spikes(channel, floor)", "channel"),
            ("ARIMA null model", "_prefers_arima(arima(index), trends, index, knots)", "False"),
            ("plain levels skip the null model", "_is_plain(trends, index, timeline.rows)", "False"),
            (
                "channels are judged again",
                "MOST_VERDICTS",
                "min(len(channels), 1) if len(channels) > 1 else MOST_VERDICTS",
            ),
            ("step responses", "without_transients(trends.parts, trends.points, trends.penalties)", "trends.points"),
            ("noiseless curves", "at_corners(measured, floors, after)", "after >= 0"),
        ),
        *_in(
            "changepoints.trends:_fit_trends",
            ("sudden steps are proposed", "_sudden_steps(steps, penalties)", "timeline.places[0][:0]"),
            (
                "shared drift",
                "timeline.with_shared_drift(eigenvalues, [residuals for residuals, _, _ in fits], noises)",
                "eigenvalues",
            ),
        ),
        *_in(
            "changepoints.trends:_prefers_arima",
            ("null model: correlation raises the penalty", "1 + noise.correlation", "1"),
            ("null model: knots cost less", "(1 - KNOT_PENALTY) * knots", "0"),
            ("null model: channels share places", "len(trends.noises) ** 0.25", "1"),
        ),
        *_in(
            "changepoints.arima:fit_arima",
            ("null model: outliers skip the first fit", "local_outliers(steps, floor)", "steps.isnan()"),
            ("null model: gaps hide wandering", "(gaps - 1).clamp_min(0)", "0 * gaps"),
        ),
        *_in(
            "changepoints.detect:_search",
            ("brief passages", "without_passages(y, points)", "points"),
            ("spikes join the nearer side", "_nearer_side(y, sampled, before, after)", "after"),
        ),
        *_in(
            "changepoints.penalties:penalties_for",
            ("frequent change points cost less", "math.log(max(1, SPARSE_ROWS * points / rows))", "0"),
        ),
        *_in("changepoints.costs:RegressionCost.deviance", ("heavy tails", "TAIL_PENALTY * tails", "0 * tails")),
        *_in(
            "changepoints.noise:noise_from_differences",
            (
                "first correlation is doubted",
                "_bounded((correlation - DOUBTED_CORRELATION) / (1 - DOUBTED_CORRELATION))",
                "_bounded(correlation)",
            ),
            ("first correlation less its error", "SAMPLING_ERROR", "0"),
        ),
        *_in(
            "changepoints.noise:noise_from_residuals",
            ("trends hide correlation", "(1 + 3 * correlation) * hidden * trends", "0"),
        ),
        *_in(
            "changepoints.refinement:find_change_points",
            ("close pairs are tried as one", "points.diff() < FENCE * shortest", "points.diff() < 0"),
            ("no parabolas in the search", "part.without_curves()", "part"),
        ),
        *_in("changepoints.refinement:_gains", ("knots", "KNOT_SHARE", "torch.inf")),
        *_in("changepoints.search:propose", ("evenly spread proposals", "EVEN_PROPOSALS", "1")),
        *_in("changepoints.search:optimal_partition", ("the search pays less than in full", "SEARCH_SHARE", "1")),
        *_in(
            "changepoints.arx:arx_change_points",
            ("ARX: idle inputs are left out", "_depends_on_inputs(timeline, *each, points)", "True"),
        ),
        *_in("changepoints.arx:_clean_table", ("ARX: spikes", "local_outliers(errors, floor)", "errors.isnan()")),
    ],
    "records": [
        *_in(
            "automaton.identify.structure:identify",
            ("levels first for wandering tables", "_wanders_within_modes(rows, levels)", "False"),
        ),
        *_in(
            "automaton.identify.levels:_cleaned",
            ("levels: median of three", "_despike(channel)", "0"),
            ("levels: dither", "_dither(channel, draws)", "0"),
        ),
        *_in("automaton.identify.levels:_split", ("levels: moving averages", "(9, 81)", "()")),
        *_in(
            "automaton.identify.levels:find_levels",
            ("levels: drifted copies merge", "_without_drifted_copies(y, segments, most)", "segments"),
        ),
        *_in(
            "automaton.identify.levels:_level_segments", ("levels: smoothing pass", "segments.mode_count > 1", "False")
        ),
        *_in(
            "automaton.identify.levels:settled_segments",
            ("levels: no chatter", "without_chatter(segments, SHORTEST_STAY // 2)", "segments"),
            (
                "levels: brief passages",
                "(labels[:-2] != labels[2:]) & (lengths < PASSAGE * usual[labels])[1:-1]",
                "labels[2:] < 0",
            ),
        ),
        *_in(
            "automaton.identify.levels:_level_models",
            ("levels: only telling tags are watched", "telling_channels(residuals, levels, needed)", "models.watched"),
        ),
        *_in(
            "automaton.identify.density_minima:split_at_minima",
            ("levels: discriminants", "range(2)", "range(0)"),
        ),
        *_in(
            "automaton.identify.density_minima:best_of",
            ("levels: fewer tags are preferred", "split.channels.sum() ** 0.25", "1"),
        ),
        *_in(
            "automaton.identify.density_minima:_directions",
            ("levels: principal axes", "np.linalg.eigh(covariance).eigenvectors.T", "identity[:0]"),
            ("levels: directions of sudden moves", "across.T", "identity[:0]"),
        ),
        *_in(
            "automaton.identify.density_minima:_levels_along",
            (
                "levels: many must recur",
                "len(thresholds) > 2 and len(stays(thresholds.searchsorted(values), SHORTEST_STAY //"
                " 2)[0]) < 2 * len(middle)",
                "False",
            ),
            ("levels: many tags need more crossings", "math.log(searched)", "0"),
            ("levels: steps within a side", "_step_within(values, rows, thresholds)", "0"),
        ),
        *_in(
            "automaton.identify.density_minima:_crossed",
            (
                "levels: frequent crossings count",
                "often and 2 * _share_below(after - before, 0.5) <= shorter_stay",
                "False",
            ),
            ("levels: crossings are short", "len(wander) < STRIDES * channels * lag", "not len(wander)"),
            ("levels: held values are no evidence", "wander[moving]", "wander"),
            ("levels: crossings are abrupt", "high - low > ABRUPT * _share_below(wander, 0.9) / 1.645", "True"),
        ),
        *_in(
            "automaton.identify.clock:by_clock",
            ("curves: a trial on two tags", "y.shape[1] > 2 or len(y) > 2 * TRIAL_ROWS", "False"),
            (
                "curves: lasting noise is wandering",
                "inflation.max() > min(MOST_INFLATION, len(y) / len(starts) / 6)",
                "False",
            ),
            ("curves: a looser merge", "segments is None or segments.mode_count > max(len(starts) / 2, 3)", "False"),
            ("curves: a second merge", "(segments.labels.bincount() == 1).any()", "False"),
            (
                "curves: doubtful switches",
                "without_doubtful_switches(y, segments, noise)",
                "segments.starts.clamp_min(0)",
            ),
            ("curves: must beat an autoregression", "autoregressive_cost(y)", "math.inf"),
            ("curves: must beat the levels", "_about_levels(y, segments_of(levels))", "math.inf"),
        ),
        *_in(
            "automaton.identify.clock:_aligned",
            ("curves: switches are moved", "realign(rows, segments, models)", "segments"),
        ),
        *_in(
            "automaton.identify.alignment:_usual_lengths",
            (
                "curves: usual lengths attract",
                "usual[mode] >= SHORTEST_CLOCK and deviations.quantile(0.75) <= REGULAR * usual[mode]",
                "False",
            ),
        ),
        *_in(
            "automaton.identify.merging:_without_false_switches",
            (
                "curves: split visits are joined",
                "min(catalogue.members[mode] for mode in pair) <= max(catalogue.members) / 3 or"
                " catalogue.members[pair[1]] == 1",
                "False",
            ),
        ),
        *_in("automaton.identify.merging:merge_segments", ("curves: any phase at the start", "segment == 0", "False")),
        *_in(
            "automaton.identify.curves:mode_curves",
            ("curves: kernel residual", "_with_kernel_residual(curve, sums, counts, noise)", "curve"),
        ),
        *_in(
            "automaton.identify.curves:polynomial_curve",
            ("curves: a slope must be plain", "gains.cumsum(1).amax(1) > 4", "gains.cumsum(1).amax(1) > 0"),
        ),
        *_in(
            "automaton.guards:Guards.fit", ("equal lengths are a clock", "clocked or keeps_time(segments)", "clocked")
        ),
    ],
    "systems": [
        *_in(
            "automaton.identify.mode_count:search_mode_counts",
            ("count: modes must differ", "_distinct(em, more) > DISTINCT", "True"),
            ("count: no mode of switches", "_has_a_mode_of_switches(likeliest_segments(best))", "False"),
            ("count: small gains must simulate better", "gain > penalty + PLAIN_GAIN", "True"),
            ("count: modes are removed again", "not mode_count and best.posteriors.shape[2] > 2", "False"),
            ("count: one further is tried", "count > 3 or count > best.posteriors.shape[2] + 1", "True"),
        ),
        *_in(
            "automaton.identify.dynamics:_DynamicsSearch.__init__",
            ("dead time", "delayed_regressors(self.sample, self.core, delay if lags is None else 0, columns)", "[]"),
        ),
        *_in(
            "automaton.identify.dynamics:_DynamicsSearch.options",
            ("labels without far lags", "len(near) < len(regressors)", "False"),
            ("univariate guards first", "first.sees_signals or not guards.sees_signals", "False"),
        ),
        *_in(
            "automaton.identify.dynamics:_DynamicsSearch._guards",
            ("regions as a further candidate", "not regions.base.equal(guards.base)", "False"),
        ),
        *_in(
            "automaton.identify.candidates:best_candidate",
            ("later candidates", "best.tuning.error >= LOST * latest.known", "False"),
            ("tuning under the guards", "tuning.error > ASTRAY * known", "False"),
        ),
        *_in(
            "automaton.identify.output_error:best_tuning",
            ("sharper gates in free runs", "INVERSE_TEMPERATURES", "(1.0,)"),
        ),
        *_in(
            "automaton.identify.relabelling:relabelled",
            (
                "switches are moved",
                "realign(rows, segments, models, guards if guards.sees_signals else None)",
                "segments",
            ),
        ),
        *_in(
            "automaton.identify.em:SwitchingArx.splits",
            (
                "start: rising and falling",
                "[residual[:, 0], rising, *(_main_axis(_nearby(pulls, width)) for width in (1, 7, 41))]",
                "[residual[:, 0], *(_main_axis(_nearby(pulls, width)) for width in (1, 7, 41))]",
            ),
            ("start: curvature", "min(2, len(bends))", "0"),
            ("start: bands", "MOST_BANDED", "0"),
        ),
    ],
}
