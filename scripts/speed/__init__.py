"""The parts of scripts/benchmark.py: the harness, the peers, and the jobs by subject."""
