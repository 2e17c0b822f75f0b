"""Offline change-point detection, by penalised likelihood or by wavelets.

`detect` is the entry. It calls `trends` without inputs, `arx` with them, or `wavelets` for the paper's recipe.

    series, screening, timeline           checked channels, their spikes and held readings, and the rows they share
    noise, costs, trend_cost, penalties   what a segment and a change point cost
    search, refinement                    choosing the change points, then moving each to its best row
    arima, transients                     wandering that is no change, and a lagged move that is only one
"""
