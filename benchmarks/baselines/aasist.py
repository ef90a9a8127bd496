"""AASIST in PyTorch, as a head and on waveforms, under its authors' parameter names."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cljax.models.raw_aasist import band_filters

CHANNELS = (1, 32, 32, 64, 64, 64, 64)


def scoring_vector(length: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(length, 1) * (2 / (length + 1)) ** 0.5)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs) if inputs > 1 else None
        self.conv1 = nn.Conv2d(inputs, outputs, (2, 3), padding=(1, 1))
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, (2, 3), padding=(0, 1))
        self.conv_downsample = (
            nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, (1, 3), 1, (0, 1))
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.bn1 is not None:
            self.bn1(x)  # The authors compute this and discard it.
        return self.conv2(torch.selu_(self.bn2(self.conv1(x)))) + self.conv_downsample(x)


class NodeLayer(nn.Module):
    """What plain and mixed graph layers share."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.2)
        self.att_proj = nn.Linear(inputs, outputs)
        self.proj_with_att = nn.Linear(inputs, outputs)
        self.proj_without_att = nn.Linear(inputs, outputs)
        self.bn = nn.BatchNorm1d(outputs)

    def pairs(self, x: Tensor) -> Tensor:
        return self.att_proj(x[:, :, None] * x[:, None]).tanh()

    def update(self, x: Tensor, scores: Tensor) -> Tensor:
        y = self.proj_with_att(scores.squeeze(3).softmax(2) @ x) + self.proj_without_att(x)
        return functional.selu(self.bn(y.flatten(0, 1))).view_as(y)


class GraphLayer(NodeLayer):
    def __init__(self, width: int) -> None:
        super().__init__(width, width)
        self.att_weight = scoring_vector(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(x)
        return self.update(x, self.pairs(x) @ self.att_weight / 2)


class MixedLayer(NodeLayer):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.proj_type1 = nn.Linear(inputs, inputs)
        self.proj_type2 = nn.Linear(inputs, inputs)
        for name in ("att_projM", "proj_with_attM", "proj_without_attM"):
            self.add_module(name, nn.Linear(inputs, outputs))
        for kind in ("11", "22", "12", "M"):
            self.register_parameter(f"att_weight{kind}", scoring_vector(outputs))

    def forward(self, temporal: Tensor, spectral: Tensor, master: Tensor) -> list[Tensor]:
        counts = [temporal.shape[1], spectral.shape[1]]
        x = self.dropout(torch.cat([self.proj_type1(temporal), self.proj_type2(spectral)], 1))
        heed = (self.att_projM(x * master).tanh() @ self.att_weightM / 100).softmax(1)
        master = self.proj_with_attM(heed.mT @ x) + self.proj_without_attM(master)
        (tt, ts), (st, ss) = (rows.split(counts, 2) for rows in self.pairs(x).split(counts, 1))
        top = torch.cat([tt @ self.att_weight11, ts @ self.att_weight12], 2)
        bottom = torch.cat([st @ self.att_weight12, ss @ self.att_weight22], 2)
        return [*self.update(x, torch.cat([top, bottom], 1) / 100).split(counts, 1), master]


class Pool(nn.Module):
    def __init__(self, width: int, share: float = 0.5) -> None:
        super().__init__()
        self.share, self.dropout = share, nn.Dropout(0.3)
        self.proj = nn.Linear(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.proj(self.dropout(x)).sigmoid()
        best = scores.topk(max(int(x.shape[1] * self.share), 1), dim=1).indices
        return (x * scores).take_along_dim(best, 1)


class GraphClassifier(nn.Module):
    """What both detectors share. Their `convolve` gives nodes as [batch, channel, node]."""

    def add_graph_layers(self, rows: int, temporal_share: float, dropout: bool) -> None:
        self.pos_S = nn.Parameter(torch.randn(1, rows, 64))
        self.GAT_layer_T, self.GAT_layer_S = GraphLayer(64), GraphLayer(64)
        self.pool_T, self.pool_S = Pool(64, temporal_share), Pool(64)
        for number in (1, 2):
            self.register_parameter(f"master{number}", nn.Parameter(torch.randn(1, 1, 64)))
            self.add_module(f"HtrgGAT_layer_ST{number}1", MixedLayer(64, 32))
            self.add_module(f"HtrgGAT_layer_ST{number}2", MixedLayer(32, 32))
            self.add_module(f"pool_hT{number}", Pool(32))
            self.add_module(f"pool_hS{number}", Pool(32))
        self.branch_dropout, self.dropout = nn.Dropout(0.2), nn.Dropout(0.5)
        self.out_layer = nn.Linear(160, 2)
        for module in self.modules():
            if isinstance(module, nn.Dropout) and not dropout:
                module.p = 0.0

    def branch(self, number: int, temporal: Tensor, spectral: Tensor) -> list[Tensor]:
        first, second = (getattr(self, f"HtrgGAT_layer_ST{number}{layer}") for layer in (1, 2))
        temporal, spectral, master = first(temporal, spectral, getattr(self, f"master{number}"))
        temporal = getattr(self, f"pool_hT{number}")(temporal)
        spectral = getattr(self, f"pool_hS{number}")(spectral)
        graph = (temporal, spectral, master)
        return [self.branch_dropout(x + y) for x, y in zip(graph, second(*graph), strict=True)]

    def forward(self, inputs: Tensor) -> Tensor:
        temporal, spectral = self.convolve(inputs)
        temporal = self.pool_T(self.GAT_layer_T(temporal.mT))
        spectral = self.pool_S(self.GAT_layer_S(spectral.mT + self.pos_S))
        branches = [self.branch(number, temporal, spectral) for number in (1, 2)]
        *nodes, master = map(torch.maximum, *branches)
        parts = [part for x in nodes for part in (x.abs().amax(1), x.mean(1))]
        return self.out_layer(self.dropout(torch.cat([*parts, master[:, 0]], 1)))


class Aasist(GraphClassifier):
    """Maps [batch, frame, width] to logits."""

    def __init__(self, width: int = 1024, dropout: bool = True) -> None:
        super().__init__()
        self.LL = nn.Linear(width, 128)
        self.first_bn = nn.BatchNorm2d(1)
        self.encoder = nn.Sequential(*(nn.Sequential(Block(*ends)) for ends in pairwise(CHANNELS)))
        self.first_bn1 = nn.BatchNorm2d(64)
        self.attention = nn.Sequential(
            nn.Conv2d(64, 128, 1), nn.SELU(inplace=True), nn.BatchNorm2d(128), nn.Conv2d(128, 64, 1)
        )
        self.add_graph_layers(42, 0.5, dropout)

    def convolve(self, features: Tensor) -> list[Tensor]:
        x = functional.max_pool2d(self.LL(features).mT[:, None], 3)
        x = torch.selu_(self.first_bn1(self.encoder(torch.selu_(self.first_bn(x)))))
        merit = self.attention(x)
        return [(x * merit.softmax(axis)).sum(axis) for axis in (2, 3)]


class RawAasist(GraphClassifier):
    """Maps [batch, sample] to logits."""

    def __init__(self) -> None:
        super().__init__()
        filters = torch.tensor(band_filters().T[:, None]).contiguous()
        self.register_buffer("filters", filters, persistent=False)
        self.first_bn = nn.BatchNorm2d(1)
        self.encoder = nn.Sequential(
            *(nn.Sequential(Block(*ends), nn.MaxPool2d((1, 3))) for ends in pairwise(CHANNELS))
        )
        self.add_graph_layers(23, 0.7, dropout=True)

    def convolve(self, waveforms: Tensor) -> list[Tensor]:
        bands = functional.conv1d(waveforms[:, None], self.filters).abs()
        x = self.encoder(torch.selu_(self.first_bn(functional.max_pool2d(bands[:, None], 3)))).abs()
        return [x.amax(2), x.amax(3)]
