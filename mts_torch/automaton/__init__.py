"""Switches, operating modes and the probabilistic hybrid automaton."""
