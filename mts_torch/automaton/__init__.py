"""The probabilistic hybrid automaton: operating modes, a model for each, and the guards between them.

This package holds the model and what runs it; `identify` fits it. Signals are standardised throughout.

    hybrid, description                          the public class; its guards and mode models as text
    segments, regressors, least_squares          a labelled record, each row's lags, and regression for all modes
    mode_models                                  the outputs within a mode
    guards, dwell, gates, symbols                the switches, and their three kinds of term
    filtering, markov, semi_markov, simulation   the filter, without and with dwell times, and free runs

Each special rule here and in `changepoints` has a line in scripts/benchmarks/ablate/automaton_rules.py, and a figure or
a test that is worse without it. `python scripts/benchmark.py ablate automaton DATA` switches them off in turn.
"""
