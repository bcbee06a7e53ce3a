"""The CkNN step in eager PyTorch, with the tricks that ours has. Needs only torch and NumPy."""

import itertools
from collections.abc import Callable

import numpy as np
import torch


def make_step(
    x: np.ndarray, encoder: tuple[int, ...], decoder: tuple[int, ...], *, full_batch: bool
) -> Callable[[], None]:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    rows = torch.tensor(x, device=device)
    d = rows.shape[1]
    networks = torch.nn.ModuleList([_mlp(d, *encoder, 2), _mlp(2, *decoder, d)]).to(device)
    log_scale = torch.zeros((), device=device, requires_grad=True)
    optimizer = torch.optim.Adam([*networks.parameters(), log_scale], fused=True)
    log_multiplier, violation = torch.zeros((), device=device), torch.zeros((), device=device)
    fixed = _geometry(rows) if full_batch else None

    def step() -> None:
        d_x, data_graph = fixed or _geometry(rows)
        z = networks[0](rows)
        error = (networks[1](z) - rows).square().sum(1).mean() / d
        with torch.no_grad():
            i, j = (data_graph | _geometry(z)[1]).nonzero(as_tuple=True)
            violation.lerp_(error - 0.1, 0.05)
            log_multiplier.add_(0.01 * violation).clamp_(max=4.6)
        # Gradients flow through the edges alone, which eager code with its free shapes allows.
        topology = (d_x[i, j] - log_scale.exp() * (z[i] - z[j]).norm(dim=1)).square().mean()
        optimizer.zero_grad()
        (topology + log_multiplier.exp() * error).backward()
        optimizer.step()
        if device.type == "cuda":
            torch.cuda.synchronize()

    return step


def _geometry(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    distances = torch.cdist(rows, rows).fill_diagonal_(torch.inf)
    root = distances.topk(9, largest=False, sorted=False).values.amax(1).sqrt()
    return distances, distances <= root[:, None] * root


def _mlp(*widths: int) -> torch.nn.Sequential:
    layers: list[torch.nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers[:-1])
