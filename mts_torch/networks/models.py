"""A small recurrent and a small convolutional network. Each class is a factory: it takes the number of tags."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Factory = Callable[[int], nn.Module]


class GRU(nn.Module):
    """A gated recurrent layer over the lags, oldest first.

    Args:
        tags: How many there are.
        width: The size of its state.
    """

    def __init__(self, tags: int, width: int = 24) -> None:
        super().__init__()
        self.recurrent = nn.GRU(tags, width, batch_first=True)
        self.head = nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.recurrent(x)[0][:, -1]).squeeze(1)


class TCN(nn.Module):
    """Causal convolutions of two taps, whose dilation doubles with each residual layer.

    Only the newest output is wanted, so each layer works out just the places that feed it.

    Args:
        tags: How many there are.
        width: The channels of each layer.
        layers: It sees 2**layers lags.
    """

    def __init__(self, tags: int, width: int = 24, layers: int = 5) -> None:
        super().__init__()
        self.entry = nn.Linear(tags, width)
        self.layers = nn.ModuleList(nn.Linear(2 * width, 2 * width) for _ in range(layers))
        self.head = nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        state = self.entry(x)
        for layer in self.layers:
            pairs = nn.functional.pad(state, (0, 0, state.shape[1] % 2, 0)).unflatten(1, (-1, 2))
            plain, bent = layer(pairs.flatten(2)).chunk(2, dim=2)
            state = pairs[:, :, 1] + plain + torch.tanh(bent)
        return self.head(state[:, -1]).squeeze(1)


BUILT_IN: dict[str, Factory] = {"gru": GRU, "tcn": TCN}
