"""The probabilistic hybrid automaton: operating modes, a model for each, and the guards between them.

`hybrid` is the public class, and `identify` finds its modes. docs/methods/automaton.md has a map of the other modules.
"""
