"""A small recurrent and a small convolutional network. Each class is a factory: it takes the number of tags."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Factory = Callable[[int], nn.Module]

REACH = 32  # lags; a soft sensor has fewer
FIRST_WEIGHT = 0.02


class LagLinear(nn.Module):
    """A linear layer on the newest REACH lags of (rows, lags, channels), with weights of its own for each lag.

    Lag windows widen with age, so layers that treat all lags alike are slow to learn a dead time.
    """

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(REACH, channels, outputs) * FIRST_WEIGHT)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        lags = min(x.shape[1], REACH)
        return torch.addmm(self.bias, x[:, -lags:].flatten(1), self.weight[-lags:].flatten(0, 1))


class GRU(nn.Module):
    """A gated recurrent layer over the lags, oldest first. A dense head reads its inputs and all its states.

    Args:
        tags: How many there are.
        width: The size of its state.
        hidden: The head's nonlinear units, beside its linear one.
    """

    def __init__(self, tags: int, width: int = 12, hidden: int = 16) -> None:
        super().__init__()
        self.recurrent = nn.GRU(tags, width, batch_first=True)
        self.dense = LagLinear(tags + width, 1 + hidden)
        self.head = nn.Linear(hidden, 1)

    def forward(self, x: Tensor) -> Tensor:
        units = self.dense(torch.cat([x, self.recurrent(x)[0]], dim=2))
        return units[:, 0] + self.head(nn.functional.silu(units[:, 1:]))[:, 0]


class TCN(nn.Module):
    """Causal convolutions of two taps, whose dilation doubles with each residual layer, beside a linear path.

    Only the newest output is wanted, so each layer works out just the places that feed it.

    Args:
        tags: How many there are.
        width: The channels of each layer.
        layers: It sees 2**layers lags.
    """

    def __init__(self, tags: int, width: int = 16, layers: int = 5) -> None:
        super().__init__()
        self.entry = nn.Linear(tags, width)
        self.layers = nn.ModuleList(nn.Linear(2 * width, 2 * width) for _ in range(layers))
        self.head = nn.Linear(width, 1)
        self.direct = LagLinear(tags, 1)

    def forward(self, x: Tensor) -> Tensor:
        state = self.entry(x)
        for layer in self.layers:
            pairs = nn.functional.pad(state, (0, 0, state.shape[1] % 2, 0)).unflatten(1, (-1, 2))
            plain, bent = layer(pairs.flatten(2)).chunk(2, dim=2)
            state = pairs[:, :, 1] + plain + torch.tanh(bent)
        return (self.head(state[:, -1]) + self.direct(x))[:, 0]


BUILT_IN: dict[str, Factory] = {"gru": GRU, "tcn": TCN}
