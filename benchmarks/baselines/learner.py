"""Naive, EWC, GPM and TSB in PyTorch, as the ReMASC paper's authors run them, and tuned."""

import copy
import dataclasses
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch._inductor import config as inductor
from torch.nn import functional

from benchmarks.baselines.aasist import Block
from benchmarks.baselines.malrad import MAlrad, autocast, stft

EWC_STRENGTH = 5000.0
GPM_SHARE = 0.97
Batches = Iterable[tuple[Tensor, Tensor]]


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Ways to speed PyTorch up. The default is eager.

    Attributes:
        channels_last: That layout, with fused Adam.
        compiled: `torch.compile` of the convolutional part or of a backbone's layers. On a GPU,
            of all AASIST, whose many small graph kernels take a CPU minutes to build.
        cuda_graph: Replay the whole step as one CUDA graph.
        bfloat16: Autocast, and GPM's bases in that type.
        models: How many are at work together. As CUDA graphs, they run on parallel streams.
    """

    channels_last: bool = False
    compiled: bool = False
    cuda_graph: bool = False
    bfloat16: bool = False
    models: int = 1

    def adam(self, model: nn.Module, weight_decay: float) -> torch.optim.Adam:
        """The authors' optimiser."""
        return torch.optim.Adam(
            model.parameters(),
            lr=1e-4,
            weight_decay=weight_decay,
            fused=self.channels_last or None,
            capturable=self.cuda_graph,
        )

    def arranged(self, model: nn.Module) -> nn.Module:
        """A model that holds AASIST's blocks, in this layout."""
        if self.channels_last:
            model.to(memory_format=torch.channels_last)
            for block in [x for x in model.modules() if isinstance(x, Block)]:
                block.bn1 = None  # Its result is discarded.
        return model

    def step(self, model: nn.Module, loss: Callable[[], Tensor]) -> Callable[[], None]:
        """A function that lowers a loss with the deepfake detectors' optimiser."""
        optimiser = self.adam(model, weight_decay=5e-4)

        def step() -> None:
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()

        return step


def leading_directions(gradients: Tensor, share: float = GPM_SHARE) -> Tensor:
    """The fewest left singular vectors whose singular values reach a share of their sum."""
    vectors, values, _ = torch.linalg.svd(gradients, full_matrices=False)
    return vectors[:, : int((values.cumsum(0) < share * values.sum()).sum()) + 1]


class Learner:
    """A model, and what its method keeps of the last task."""

    def __init__(self, method: str, tuning: Tuning = Tuning(), device: str = "cpu") -> None:
        self.method, self.tuning, self.device = method, tuning, device
        self.model = MAlrad(channels_last=tuning.channels_last, bfloat16=tuning.bfloat16).to(device)
        if tuning.compiled:
            self.model.convolve = torch.compile(self.model.convolve, dynamic=False)
        self.untrained_beamformer = copy.deepcopy(self.model.bm_weights)
        self.beamformers: list[nn.Module] = []
        self.anchor: list[Tensor] = []
        self.fisher: list[Tensor] = []
        self.bases: list[Tensor] = []

    def start_task(self, index: int, class_weights: Tensor) -> None:
        """Makes a fresh optimiser, and for TSB a fresh beamformer."""
        if self.method == "tsb" and index > 0:
            self.beamformers.append(self.model.bm_weights)
            self.model.bm_weights = copy.deepcopy(self.untrained_beamformer)
        self.class_weights = class_weights.to(self.device)
        self.optimiser = self.tuning.adam(self.model, weight_decay=1e-4)

    def step(self, waveforms: Tensor, labels: Tensor) -> None:
        """One optimiser step. The clipped gradients stay in the parameters."""
        parameters = list(self.model.train().parameters())
        self.optimiser.zero_grad()
        logits, *penalties = self.model(stft(waveforms))
        loss = functional.cross_entropy(logits, labels, self.class_weights) + sum(penalties)
        if self.fisher:
            terms = zip(self.fisher, parameters, self.anchor, strict=True)
            loss = loss + EWC_STRENGTH / 2 * sum((f * (p - a) ** 2).sum() for f, p, a in terms)
        loss.backward()
        for parameter, basis in zip(parameters, self.bases, strict=False):
            gradient = parameter.grad.reshape(-1).to(basis.dtype)
            parameter.grad -= (basis @ (basis.T @ gradient)).view(parameter.shape)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        self.optimiser.step()

    @torch.inference_mode()
    def logits(self, waveforms: Tensor) -> Tensor:
        """The mean over the beamformers trained so far."""
        spectra, each = stft(waveforms), []
        for beamformer in [*self.beamformers, self.model.bm_weights]:
            self.model.bm_weights = beamformer
            each.append(self.model.eval()(spectra, regularised=False)[0])
        return torch.stack(each).mean(0)

    def finish_task(self, batches: Batches) -> None:
        """Replaces EWC's Fisher and anchor, or GPM's bases, by one pass in training mode."""
        if self.method not in ("ewc", "gpm"):
            return
        parameters, gradients = list(self.model.train().parameters()), []
        for waveforms, labels in batches:
            logits, *penalties = self.model(stft(waveforms), regularised=self.method == "gpm")
            loss = functional.cross_entropy(logits, labels) + sum(penalties)
            gradients.append(torch.autograd.grad(loss, parameters))
        stacks = [torch.stack(each) for each in zip(*gradients, strict=True)]
        if self.method == "ewc":
            self.fisher = [stack.square().mean(0) for stack in stacks]
            self.anchor = [parameter.detach().clone() for parameter in parameters]
        else:
            self.bases = [leading_directions(stack.flatten(1).T) for stack in stacks]

    def invent_notes(self, gpm_rank: int) -> None:
        """Stands in for `finish_task` with random values of the right sizes."""
        parameters = [parameter.detach() for parameter in self.model.parameters()]
        if self.method == "ewc":
            self.anchor = [parameter.clone() for parameter in parameters]
            self.fisher = [torch.rand_like(parameter) for parameter in parameters]
        if self.method == "gpm":
            dtype = torch.bfloat16 if self.tuning.bfloat16 else torch.float32
            self.bases = [
                torch.randn(size, min(size, gpm_rank), dtype=dtype, device=self.device) / size**0.5
                for size in map(torch.numel, parameters)
            ]


def aasist_call(model: nn.Module, inputs: Tensor, tuning: Tuning) -> Callable[[], object]:
    """A function that trains on one batch or, if the model is in evaluation mode, scores it."""
    model = tuning.arranged(model.to(inputs.device))
    labels = torch.arange(len(inputs), device=inputs.device) % 2
    if tuning.compiled:
        part = "forward" if inputs.is_cuda else "convolve"
        setattr(model, part, torch.compile(getattr(model, part), dynamic=False))

    def logits() -> Tensor:
        with autocast(inputs, tuning.bfloat16):
            return model(inputs).float()

    if model.training:
        return tuning.step(model, lambda: functional.cross_entropy(logits(), labels))
    # Freezing folds the batch norms into the convolutions, and packs their kernels once.
    return torch.no_grad()(inductor.patch(freezing=True)(logits))


def as_cuda_graph(call: Callable[[], object]) -> Callable[[], None]:
    """Captures a call whose tensors stay in place. Each graph replays on a stream of its own.

    It is captured on that stream too: cuBLAS has one workspace for each stream, which graphs that
    run at the same time must not share.
    """
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    with torch.cuda.graph(graph, stream=stream):
        call()

    def replay() -> None:
        with torch.cuda.stream(stream):
            graph.replay()

    return replay
