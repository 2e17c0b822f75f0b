"""Offline change-point detection, by penalised likelihood or by wavelets.

`detect` is the entry. docs/methods/switches.md has a map of the other modules.
"""
