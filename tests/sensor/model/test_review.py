import torch

from mts_torch.sensor.model.training_set import condition, lab_tensors


def test_the_steps_of_the_bias_match_generalised_least_squares(sensor):
    state = sensor.state.copy()
    labs = lab_tensors(state.labs.table, state.config, torch.device("cpu"))
    order = torch.randperm(len(labs.value), generator=torch.Generator().manual_seed(0))
    later = (order.argsort().unsqueeze(1) >= torch.arange(len(order))).double()
    for member in state.mixture.members.values():
        posterior = condition(member, labs)
        whitened = torch.linalg.solve(posterior.factor, later)
        variance = 1 / whitened.square().sum(0)
        torch.testing.assert_close(posterior.steps(order), (posterior.whitened @ whitened * variance, variance))
