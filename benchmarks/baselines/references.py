"""What PyTorch computes in float64 from random weights, named as in the golden files."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baselines.aasist import Aasist
from benchmarks.baselines.malrad import MAlrad, stft

Tensors = dict[str, np.ndarray]


def _both_passes(
    model: nn.Module, forward: Callable[[], tuple[Tensor, ...]], given: dict[str, Tensor]
) -> tuple[Tensors, Tensors]:
    """The weights and the expected values. `forward` gives logits, then any penalties."""
    weights = {name: x.numpy().copy() for name, x in model.state_dict().items()}
    model.double().eval()
    found = {"eval_logits": forward()[0]}
    model.train()
    found["train_logits"], *penalties = forward()
    loss = functional.cross_entropy(found["train_logits"], given["labels"])
    (loss + sum(penalties)).backward()
    found |= {f"grad/{n}": x.grad for n, x in model.named_parameters() if x.grad is not None}
    return weights, {name: x.detach().numpy() for name, x in (given | found).items()}


def malrad(seed: int, shape: tuple[int, ...]) -> tuple[Tensors, Tensors]:
    """M-ALRAD on noise of the shape [batch, microphone, sample]."""
    torch.manual_seed(seed)
    model, waveforms = MAlrad(shape[1]), torch.rand(shape) * 2 - 1
    given = {"waveforms": waveforms, "labels": torch.arange(shape[0]) % 2}
    return _both_passes(model, lambda: model(stft(waveforms.double())), given)


def aasist(seed: int, shape: tuple[int, ...]) -> tuple[Tensors, Tensors]:
    """The head, without dropout, on noise of the shape [batch, frame, width]."""
    torch.manual_seed(seed)
    model, features = Aasist(shape[2], dropout=False), torch.randn(shape)
    given = {"features": features, "labels": torch.arange(shape[0]) % 2}
    return _both_passes(model, lambda: (model(features.double()),), given)
