"""The soft sensor: fitting, replay, live use and backtests."""
