"""The fuzzy network: Gaussian rules whose consequents are averaged by firing strength."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.fuzzy.layout import Layout
from mts_torch.fuzzy.least_squares import CHUNK_NUMBERS
from mts_torch.fuzzy.starts import place_rules_in_any_units
from mts_torch.numerics.checks import as_targets, check_choice, check_count, check_seed, optional
from mts_torch.numerics.chunks import chunk_rows
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.training.ranks import ALONE

CONSEQUENTS = ("constant", "linear")
RECIPES = {"default": CONSEQUENTS, "paper": ("constant",)}  # the consequents that each allows
FARTHEST = 1e12  # in widths; the square, summed over inputs, still fits in float32


def firing_strengths(x: Tensor, centres: Tensor, log_widths: Tensor) -> Tensor:
    """Each rule's share of each row, (..., rules), for x of (..., inputs); rows sum to one.

    A softmax of log-memberships, because their product underflows with many inputs or far from the data.
    """
    distances = ((x.unsqueeze(-2) - centres) * torch.exp(-log_widths)).clamp(-FARTHEST, FARTHEST)
    return torch.softmax(-0.5 * distances.square().sum(-1), dim=-1)


def basis(x: Tensor, centres: Tensor, log_widths: Tensor, *, linear: bool) -> Tensor:
    """What the output is linear in, (..., rules * terms): each firing strength times [1] or [1, x]."""
    strengths = firing_strengths(x, centres, log_widths)
    if not linear:
        return strengths
    return (strengths.unsqueeze(-1) * nn.functional.pad(x, (1, 0), value=1.0).unsqueeze(-2)).flatten(-2)


def in_chunks(network: nn.Module, x: Tensor, layout: Layout) -> Tensor:
    """The network's output for (..., rows, inputs), in bounded memory."""
    rows, step = x.ndim - 2, chunk_rows(CHUNK_NUMBERS, x.shape[:-2].numel() * layout.size, x.device)
    y = ALONE.by_chunks(lambda part: network(part.movedim(0, rows)).movedim(rows, 0), x.movedim(rows, 0), step)
    return y.movedim(0, rows)


class FuzzyNetwork(FittedModule):
    """A Takagi-Sugeno network, as a plain module for any training loop.

    y = sum_k f_k(x) phi_k / sum_k phi_k, where phi_k = prod_m exp(-(x_m - c_km)^2 / (2 s_km^2)) and f_k is a constant
    or linear in x. A new network suits standardised inputs; `initialise` places its rules on any others.

    Args:
        inputs: Columns of x.
        rules: The number of rules.
        outputs: Columns of y; None gives one value a row, (rows,).
        consequents: "constant", as in Liu, Han & Yang (2023), or "linear".
        recipe: "paper" allows only the published network, which is also what the defaults give.
        seed: Seeds the first centres and `initialise`.
        device: Where the parameters live.

    Attributes:
        centres: (rules, inputs).
        log_widths: (rules, inputs).
        weights: (rules, terms, outputs); term 0 is the constant, and any others are the slopes.
    """

    def __init__(
        self,
        inputs: int,
        rules: int,
        *,
        outputs: int | None = None,
        consequents: str = "constant",
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.inputs, self.rules = check_count("inputs", inputs), check_count("rules", rules)
        self.outputs = optional(check_count, "outputs", outputs)
        self.recipe = check_choice("recipe", recipe, RECIPES)
        self.consequents, self.seed = check_choice("consequents", consequents, RECIPES[self.recipe]), check_seed(seed)
        self.layout = Layout(self.inputs, self.rules, self.outputs or 1, consequents == "linear")
        generator = torch.Generator().manual_seed(self.seed)
        centres = torch.randn(rules, inputs, generator=generator, device="cpu").to(self.device)
        weights = torch.randn(rules, self.layout.terms, self.layout.outputs, generator=generator, device="cpu")
        self.centres = nn.Parameter(centres)
        # Widths that grow with the input count keep the exponent, a sum over inputs, near one.
        self.log_widths = nn.Parameter(torch.full_like(centres, inputs / 2).log() / 2)
        self.weights = nn.Parameter(0.1 * weights.to(self.device))

    @classmethod
    def from_vector(cls, layout: Layout, vector: Tensor, *, flat: bool = False, seed: int = 0) -> Self:
        """A network with the parameters, dtype and device of `vector`; `flat` gives outputs of (rows,)."""
        options: dict[str, Any] = {"consequents": CONSEQUENTS[layout.linear], "seed": seed, "device": vector.device}
        network = cls(layout.inputs, layout.rules, outputs=None if flat else layout.outputs, **options)
        for parameter, values in zip(network.parameters(), layout.split(vector.detach()), strict=True):
            parameter.data = values.clone(memory_format=torch.contiguous_format)
        return network

    @property
    def dtype(self) -> torch.dtype:
        return self.centres.dtype

    def forward(self, x: Any) -> Tensor:
        """The output for x of (..., inputs): (...,), or (..., outputs) where `outputs` was given.

        A row with a gap gives NaN, and leaves the gradients finite.
        """
        x = self._rows(x)
        gaps = x.isnan()
        terms = self.basis(x.masked_fill(gaps, 0))
        y = (terms @ self.weights.flatten(0, 1).to(terms.dtype)).masked_fill(gaps.any(-1, keepdim=True), torch.nan)
        return y.squeeze(-1) if self.outputs is None else y

    def extra_repr(self) -> str:
        return f"inputs={self.inputs}, rules={self.rules}, outputs={self.outputs}, consequents={self.consequents!r}"

    def in_chunks(self, x: Tensor) -> Tensor:
        """`forward` for (..., rows, inputs) in bounded memory."""
        return in_chunks(self, x, self.layout)

    def firing_strengths(self, x: Any) -> Tensor:
        """Each rule's share of each row, (..., rules)."""
        return firing_strengths(self._rows(x), self.centres, self.log_widths)

    def basis(self, x: Any) -> Tensor:
        """What the output is linear in, (..., rules * terms): each firing strength times [1] or [1, x]."""
        return basis(self._rows(x), self.centres, self.log_widths, linear=self.layout.linear)

    @torch.no_grad()
    def initialise(self, x: Any, y: Any = None) -> Self:
        """Place the rules on the complete rows of x by k-means, and start every consequent at the mean of y."""
        x = self._rows(x).reshape(-1, self.inputs)
        y = None if y is None else as_targets(self, y, len(x), self.layout.outputs)
        centres, log_widths = place_rules_in_any_units(self.complete_rows(x).unsqueeze(0), self.rules, self.seed)
        self.centres.copy_(centres[0])
        self.log_widths.copy_(log_widths[0])
        if y is not None:
            self.weights.zero_()
            self.weights[:, 0] = y.nanmean(0).nan_to_num()
        return self

    def vector(self) -> Tensor:
        """All parameters as one vector, (P,), in the order of `layout`."""
        return self.layout.join(self.centres, self.log_widths, self.weights)

    def complete_rows(self, x: Any) -> Tensor:
        """The rows of x that have no gap, as float64."""
        x = self._rows(x).reshape(-1, self.inputs).double()
        x = x[x.isfinite().all(-1)]
        if not len(x):
            raise InputError("x has no complete row. Fill its gaps first.")
        return x

    def _before_loading(self, state_dict: dict[str, Any], prefix: str) -> None:
        saved = state_dict.get(prefix + "weights")
        if saved is not None:
            if saved.shape != self.weights.shape or state_dict[prefix + "centres"].shape != self.centres.shape:
                raise InputError(f"The saved network differs from this one, which has {self.layout}. Build them alike.")
            self.to(torch.promote_types(saved.dtype, self.weights.dtype))  # a new network is float32
        super()._before_loading(state_dict, prefix)

    def _rows(self, x: Any) -> Tensor:
        x = x if isinstance(x, Tensor) else self.as_tensor(x)
        if x.ndim == 0 or x.shape[-1] != self.inputs:
            raise InputError(f"x has shape {tuple(x.shape)}, but the network takes (rows, {self.inputs}).")
        return x.to(torch.promote_types(x.dtype, self.centres.dtype))
