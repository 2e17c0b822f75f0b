"""The LSSVM as a layer: the solve is part of the forward pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.kernel.system import FactoredSystem, leave_one_out
from mts_torch.kernel.terms import rbf
from mts_torch.numerics.checks import check_positive, check_tensors
from mts_torch.numerics.precision import is_autocast, without_autocast


class _Table(NamedTuple):
    """Training rows with 0 in place of those that are not `seen`. y, (..., rows, 1), and `seen` are float64."""

    x: Tensor
    y: Tensor
    seen: Tensor
    dtype: torch.dtype  # of the answers

    @property
    def lengths(self) -> Tensor:
        """Each table's rows, (..., 1)."""
        return self.seen.sum(-1, keepdim=True)


class LSSVMLayer(nn.Module):
    """Fits an LSSVM to the rows of each call, with derivatives of any order by them, the width and gamma.

    x is (..., rows, columns) and y is (..., rows). Leading dimensions broadcast, and hold independent tables. A row
    with NaN is left out, so NaN rows pad the shorter tables. Nothing is standardised. The solve is in float64, and the
    answer has the inputs' dtype and device.

    Args:
        width: The start of the width that divides the rows before the kernel sees them: one, or one a column.
        gamma: The start of the weight on the squared errors.
        kernel: A module from (..., n, columns) and (..., m, columns) to their positive semidefinite kernel,
            (..., n, m). By default exp(-|a - b|^2 / 2).

    Example:
        >>> x = torch.linspace(0, 6, 50).unsqueeze(1)
        >>> estimate = LSSVMLayer(gamma=1e4)(x, x[:, 0].sin(), torch.tensor([[1.0]]))
        >>> round(estimate.item(), 2), estimate.dtype
        (0.84, torch.float32)
    """

    def __init__(
        self,
        width: float | Sequence[float] = 1.0,
        gamma: float = 10.0,
        kernel: nn.Module | Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if isinstance(kernel, type) or not (kernel is None or callable(kernel)):
            raise InputError(f"kernel must be a module k(a, b), or None for the RBF, not {kernel!r}.")
        self.log_width, self.log_gamma = _logarithm("width", width), _logarithm("gamma", gamma)
        if self.log_gamma.ndim:
            raise InputError(f"gamma must be one number, not {gamma!r}.")
        self.kernel = kernel

    @property
    def width(self) -> Tensor:
        return self.log_width.exp()

    @property
    def gamma(self) -> Tensor:
        return self.log_gamma.exp()

    def forward(self, x: Tensor, y: Tensor, x_new: Tensor) -> Tensor:
        """The estimates at x_new, (..., new, columns), as (..., new); NaN for a row with NaN, or an empty table."""
        table = self._table(x, y)
        check_tensors(x_new=x_new)
        if x_new.ndim < 2 or x_new.shape[-1] != x.shape[-1] or not _broadcast(table.x.shape[:-2], x_new.shape[:-2]):
            raise InputError(
                f"x_new has shape {tuple(x_new.shape)}, but x has {tuple(x.shape)}. "
                f"Give (..., new, {x.shape[-1]}), with leading dimensions that broadcast."
            )
        missing = x_new.isnan().any(-1, keepdim=True)
        alpha, bias = self._system(table).solve()
        estimates = self._gram(x_new.masked_fill(missing, 0), table) @ alpha + bias.unsqueeze(-1)
        return estimates.squeeze(-1).masked_fill(missing.squeeze(-1) | (table.lengths == 0), torch.nan).to(table.dtype)

    def leave_one_out(self, x: Tensor, y: Tensor) -> Tensor:
        """Each row's target less its estimate by a model without it, (..., rows); NaN if it has NaN or is alone."""
        table = self._table(x, y)
        undefined = (table.seen == 0) | (table.lengths == 1)
        return leave_one_out(self._system(table)).squeeze(-1).masked_fill(undefined, torch.nan).to(table.dtype)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The negative log evidence, summed over the tables to a scalar. An empty table adds nothing.

        The kernel is the prior's covariance, 1/gamma the noise's variance, and the bias is free. So the default kernel
        suits a y of about unit variance.
        """
        table = self._table(x, y)
        losses = self._system(table).negative_log_evidence(table.seen)
        return losses.masked_fill(table.lengths.squeeze(-1) == 0, 0).sum().to(table.dtype)

    def _table(self, x: Tensor, y: Tensor) -> _Table:
        check_tensors(x=x, y=y)
        if x.ndim < 2 or y.shape[-1:] != x.shape[-2:-1] or not _broadcast(x.shape[:-2], y.shape[:-1]):
            raise InputError(
                f"x has shape {tuple(x.shape)} and y has {tuple(y.shape)}. Give (..., rows, columns) and (..., rows)."
            )
        if self.log_width.numel() not in (1, x.shape[-1]):
            raise InputError(f"x has shape {tuple(x.shape)}, but there are {self.log_width.numel()} widths.")
        dtype = torch.promote_types(x.dtype, y.dtype)
        seen = ~(x.isnan().any(-1) | y.isnan())
        x, y = x.where(seen.unsqueeze(-1), 0), y.where(seen, 0).unsqueeze(-1)
        return _Table(x, y.double(), seen.double(), dtype if dtype.is_floating_point else torch.get_default_dtype())

    def _system(self, table: _Table) -> FactoredSystem:
        gram, noise = self._gram(table.x, table), self.log_gamma.to(table.y).neg().exp()
        try:
            return FactoredSystem.of(gram, noise, table.y, table.seen)
        except torch.linalg.LinAlgError as error:
            raise InputError(
                "The kernel matrix is not positive definite. Look for an infinite value in x, a parameter that has "
                "diverged, or a kernel that is not positive semidefinite."
            ) from error

    def _gram(self, rows: Tensor, table: _Table) -> Tensor:
        """The kernel between the rows and the table's, in float64, which autocast leaves alone."""
        width = self.log_width.to(table.y).exp()
        if self.kernel is None:
            # Distances ignore a shift, but lose digits to it.
            centre = table.x.detach().double().sum(-2, keepdim=True) / table.lengths.clamp_min(1).unsqueeze(-1)
            return rbf((rows - centre) / width, (table.x - centre) / width)
        dtype = table.x.dtype if table.x.is_floating_point() else table.dtype
        if is_autocast(rows.device):  # in half precision a kernel matrix is indefinite
            dtype = torch.promote_types(dtype, torch.float32)
        with without_autocast(rows.device):
            gram = self.kernel((rows / width).to(dtype), (table.x / width).to(dtype)).to_dense().double()
        n, m = rows.shape[-2], table.x.shape[-2]
        if gram.shape[-2:] != (n, m):
            raise InputError(f"The kernel gives {tuple(gram.shape)} for {n} and {m} rows. Give (..., {n}, {m}).")
        return gram


def _logarithm(name: str, value: Any) -> nn.Parameter:
    value = value.tolist() if hasattr(value, "tolist") else value
    checked = [check_positive(name, v) for v in value] if isinstance(value, Sequence) else check_positive(name, value)
    return nn.Parameter(torch.tensor(checked, dtype=torch.float64).log())


def _broadcast(first: Sequence[int], second: Sequence[int]) -> bool:
    return all(a == b or a == 1 or b == 1 for a, b in zip(first[::-1], second[::-1], strict=False))
