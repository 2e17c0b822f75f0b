"""Anyone's network, built repeatably, checked, and run so that a row's output depends on that row alone."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from mts_torch.errors import NetworkError, out_of_memory
from mts_torch.networks.models import Factory

BLOCK_ROWS = {"cpu": 64, "cuda": 1024}
PROBE_ROWS = 37  # unlike any count of lags or tags, so that a wrong axis shows
SAME_FACTORY = "Give the factory that it was fitted with."


class Network(nn.Module):
    """The module that a factory makes, in float32. It stays in evaluation mode whatever its parent's is.

    Args:
        name: For messages.
        lags, tags: The shape of a row.
        seed: Of its first weights, and of whatever else the factory draws.

    Raises:
        NetworkError: If the factory fails, or its module does not give one number for each row.
    """

    def __init__(self, name: str, factory: Factory, lags: int, tags: int, seed: int, device: torch.device) -> None:
        super().__init__()
        self.name, self.row_shape = name, (lags, tags)
        blamed = self.blamed(f"could not be made for {tags} tags")
        with torch.inference_mode(False), torch.no_grad(), seeded(seed, device), blamed:
            made = factory(tags)
            if not isinstance(made, nn.Module):
                raise NetworkError(name, f"is a {type(made).__name__}. Its factory must give a torch.nn.Module.")
            self.module = made.to(device).float().eval()
            self.answer(self._probe(device))  # lazy layers take their shapes
            self.module = copy.deepcopy(made)  # a factory may hand out one module again and again
        self._trainable = [own for own, weight in self.module.named_parameters() if weight.requires_grad]
        self.requires_grad_(False)
        self.register_load_state_dict_pre_hook(_check_shapes)
        self.register_load_state_dict_post_hook(_check_answers)

    def forward(self, x: Tensor) -> Tensor:
        """The output, (rows,), in the dtype of x.

        Matrix products round differently for each number of rows. Rows therefore go in blocks of one size, so that a
        live step gives the very number that a backtest does.
        """
        rows, size = x.shape[0], BLOCK_ROWS[x.device.type]
        if torch.compiler.is_compiling():
            return self.module(x.float()).reshape(-1).to(x.dtype)
        blocks = torch.constant_pad_nd(x.float(), (0, 0, 0, 0, 0, -rows % size if rows else size)).split(size)
        # cuDNN's recurrent layers have no gradient in evaluation mode, and its TF32 keeps only three digits.
        without_cudnn = torch.backends.cudnn.flags(enabled=False) if x.is_cuda else nullcontext()
        with torch.autocast(x.device.type, enabled=False), without_cudnn:
            return torch.cat([self.answer(block) for block in blocks])[:rows].to(x.dtype)

    def answer(self, x: Tensor) -> Tensor:
        """The module's output for one float32 batch, as (rows,)."""
        with self.blamed(f"cannot take (rows, lags, tags) of {tuple(x.shape)}"):
            y = self.module(x)
        if not isinstance(y, Tensor) or y.shape not in ((len(x),), (len(x), 1)):
            given = f"the shape {tuple(y.shape)}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise NetworkError(
                self.name,
                f"gives {given} for (rows, lags, tags) of {tuple(x.shape)}. It must give a tensor of (rows,).",
            )
        return y.reshape(-1)

    @torch.no_grad()
    def check(self, device: torch.device) -> None:
        """Refuse a module that cannot learn, or whose estimates would look at other times."""
        if not self._trainable:
            raise NetworkError(self.name, "has no parameter that takes a gradient, so it cannot be trained.")
        x = self._probe(device)
        others = torch.cat([-2 * x[:12], x[12:25], 1 + x[25:]])
        with seeded(0, device):
            first, second = (self.answer(rows)[12:25].float() for rows in (x.clone(), others))
        if not torch.allclose(first, second, rtol=1e-5, atol=1e-6, equal_nan=True):
            raise NetworkError(
                self.name,
                "gives a row an output that is random or depends on the other rows, even in evaluation mode. "
                "Rows are the first dimension: give recurrent and attention layers batch_first=True.",
            )

    @torch.no_grad()
    def get_extra_state(self) -> Tensor:
        """Its answers on fixed rows. No file holds its code, so they show whether a load was given the same."""
        return self(self._probe(next(self.parameters(), torch.empty(0, device="cpu")).device))

    def set_extra_state(self, state: Tensor) -> None:
        self.saved_answers = state

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Only in here do its weights take gradients. Layers that keep a traced weight could not be copied."""
        try:
            for name in self._trainable:
                self.module.get_parameter(name).requires_grad_()
            yield
        finally:
            self.requires_grad_(False)

    @contextmanager
    def blamed(self, fault: str) -> Iterator[None]:
        """Whatever the user's code raises becomes a NetworkError."""
        try:
            yield
        except Exception as error:
            if isinstance(error, NetworkError) or out_of_memory(error):
                raise
            raise NetworkError(self.name, f"{fault}: {type(error).__name__}: {error}") from error

    def _probe(self, device: torch.device) -> Tensor:
        draws = torch.Generator().manual_seed(0)
        return torch.randn(PROBE_ROWS, *self.row_shape, generator=draws, dtype=torch.float32, device="cpu").to(device)


def _check_shapes(network: Network, state: dict[str, Any], prefix: str, *_: Any) -> None:
    def shapes(own: dict[str, Any], start: str) -> dict[str, str]:
        tensors = {key: value for key, value in own.items() if key.startswith(start) and isinstance(value, Tensor)}
        return {key.removeprefix(start): str(tuple(value.shape)) for key, value in tensors.items()}

    saved, made = shapes(state, f"{prefix}module."), shapes(network.module.state_dict(), "")
    for key in saved | made:
        if saved.get(key) != made.get(key):
            sizes = f"{key} is {made.get(key, 'absent')}, and the saved one is {saved.get(key, 'absent')}"
            raise NetworkError(network.name, f"is not built as it was fitted: its {sizes}. {SAME_FACTORY}")


def _check_answers(network: Network, _: Any) -> None:
    saved = vars(network).pop("saved_answers", None)
    if saved is not None and not torch.allclose(network.get_extra_state().cpu(), saved.cpu(), 1e-3, 1e-3, True):
        raise NetworkError(network.name, f"gives other answers with the same weights than it did. {SAME_FACTORY}")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Layers draw from the global generators, so those are seeded here and then put back as they were."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
