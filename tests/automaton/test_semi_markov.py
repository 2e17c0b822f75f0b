import pytest
import torch

from mts_torch.automaton.semi_markov import DwellTransitions, SemiMarkovChain

MODES, DWELL_TIMES = 2, 5


def row_by_row(belief, likelihoods, moves):
    beliefs = []
    for likelihood in likelihoods:
        staying = belief * moves.stays
        entering = (belief * moves.exits).sum(1) @ moves.destinations + belief.sum(1) @ moves.unguarded
        prior = torch.column_stack([entering, staying[:, :-2], staying[:, -2:].sum(1)])
        beliefs.append(belief := prior * likelihood / (prior * likelihood).sum())
    return torch.stack(beliefs)


@pytest.mark.parametrize(("rows", "shared"), [(1, True), (255, False), (1024, True), (1031, False)])
@pytest.mark.parametrize("blind", [slice(0), slice(300, 600), slice(None)], ids=["never", "a while", "always"])
def test_stretches_side_by_side_equal_one_pass(rows, shared, blind):
    """A strict clock that sees nothing never forgets its start."""
    generator = torch.Generator().manual_seed(0)
    likelihoods = torch.rand(rows, MODES, DWELL_TIMES, generator=generator, dtype=torch.float64) ** 6
    likelihoods[blind] = 1
    exits = torch.tensor([1e-4, 1e-4, 1e-4, 0.999, 0.9], dtype=torch.float64).expand(MODES, -1)
    moves = DwellTransitions(
        exits, 1 - exits - 2e-5, 1 - torch.eye(MODES).double(), torch.full((MODES, MODES), 1e-5).double()
    )
    start = torch.eye(MODES * DWELL_TIMES).double()[1].view(MODES, DWELL_TIMES)

    def moves_at(at):
        steps, stretches = (1, 1) if shared else at.shape
        parts = (part[None, ..., None].expand(steps, -1, -1, stretches) for part in moves[:3])
        return DwellTransitions(*parts, moves.unguarded)

    each_dwell_time = torch.eye(DWELL_TIMES).double().expand(MODES, -1, -1)
    found, last = SemiMarkovChain(
        rows, MODES * DWELL_TIMES, lambda at: likelihoods[at].movedim(1, -1), moves_at, each_dwell_time
    ).run(start)
    expected = row_by_row(start, likelihoods, moves)
    torch.testing.assert_close(found[:, 1, :, 1:], expected, rtol=1e-9, atol=0)
    torch.testing.assert_close(last, expected[-1], rtol=1e-9, atol=0)
