import torch

from mts_torch.numerics.swarm import particle_swarm


def search(loss, lower, upper):
    return particle_swarm(loss, lower, upper, generator=torch.Generator().manual_seed(0), rounds=60)


def test_each_swarm_finds_its_own_least_inside_the_box():
    centres = torch.tensor([[0.3, -0.5], [2.0, 0.1]])
    best, losses = search(lambda z: (z - centres.unsqueeze(1)).square().sum(-1), -torch.ones(2, 2), torch.ones(2, 2))
    torch.testing.assert_close(best, centres.clamp(-1, 1), atol=0.01, rtol=0)
    torch.testing.assert_close(losses, (best - centres).square().sum(-1))


def test_nan_never_wins_and_equal_ends_stay():
    best, _ = search(lambda z: z[:, 0].sqrt(), torch.tensor([-1.0, 4.0]), torch.tensor([1.0, 4.0]))
    assert 0 <= best[0] < 0.01
    assert best[1] == 4
