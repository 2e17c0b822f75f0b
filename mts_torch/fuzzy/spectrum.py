"""The eigenvalues of J'J, which say how many of a network's parameters a set of rows can determine."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call

from mts_torch.errors import InputError

SPECTRUM_ROWS = 512
MOST_VALUES = 2048  # rows x outputs
PASS_ROWS = 16  # a backward pass costs as much for one of a forward pass's values as for all
SKETCH_COLUMNS = 8192  # a longer gradient is folded to this length, which keeps inner products to about 1%


def gram_eigenvalues(jacobian: Tensor) -> Tensor:
    """Those of J'J, largest first, for J of (..., values, parameters)."""
    gram = jacobian.mT @ jacobian if jacobian.shape[-2] > jacobian.shape[-1] else jacobian @ jacobian.mT
    return torch.linalg.eigvalsh(gram).flip(-1).clamp_min(0)


@torch.inference_mode(False)
@torch.enable_grad()
def module_jacobian(module: nn.Module, x: Tensor) -> Tensor:
    """The derivatives of up to MOST_VALUES outputs by the parameters, (values, parameters), in float64.

    Parameters that are frozen are left out, unless all are. It takes one backward pass for each value, because
    recurrent layers and code that branches on its data do not run under `torch.vmap`.
    """
    named = dict(module.named_parameters())
    names = [name for name, own in named.items() if own.requires_grad] or list(named)
    leaves = {name: named[name].detach().clone().requires_grad_() for name in names}
    size = sum(leaf.numel() for leaf in leaves.values())
    signs = 2 * torch.randint(2, (size,), generator=torch.Generator().manual_seed(0), device="cpu").to(x.device) - 1
    rows: list[Tensor] = []
    passes = -(-len(x) // PASS_ROWS)
    with evaluating(module), torch.autocast(x.device.type, enabled=False):
        for first in range(passes):
            for value in _outputs(module, leaves, x[first::passes].clone()).flatten()[: MOST_VALUES - len(rows)]:
                parts = torch.autograd.grad(value, list(leaves.values()), retain_graph=True, materialize_grads=True)
                gradient = torch.cat([part.flatten() for part in parts]).double()
                rows.append(gradient if size <= SKETCH_COLUMNS else _folded(gradient * signs))
    return torch.stack(rows)


def _outputs(module: nn.Module, parameters: dict[str, Tensor], x: Tensor) -> Tensor:
    try:
        y = functional_call(module, parameters, (x,))
    except RuntimeError as error:
        raise InputError(f"The reference cannot take x, whose rows have shape {tuple(x.shape[1:])}: {error}") from error
    if not isinstance(y, Tensor):
        raise InputError(f"The reference gives a {type(y).__name__}. It must give one tensor, (rows, outputs).")
    if not y.requires_grad:
        raise InputError("The reference's output has no gradient by its parameters, so nothing can be transferred.")
    return y


def _folded(gradient: Tensor) -> Tensor:
    return nn.functional.pad(gradient, (0, -len(gradient) % SKETCH_COLUMNS)).view(-1, SKETCH_COLUMNS).sum(0)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Dropout is off, and batch norm keeps its statistics. cuDNN's recurrent layers have no gradient in that mode."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        with torch.backends.cudnn.flags(enabled=False):
            yield
    finally:
        for part, training in modes:
            part.training = training
