"""RF-Prompt in PyTorch on a frozen `transformers` backbone, as its authors run it, and tuned."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baselines.aasist import Aasist
from benchmarks.baselines.learner import Tuning
from benchmarks.baselines.malrad import autocast
from cljax.models.backbones import BackboneConfig

TOKENS = 5
Layer = Callable[[nn.Module, Tensor, Tensor], Tensor]


@lru_cache(maxsize=1)
def random_backbone(config: BackboneConfig, device: str, bfloat16: bool) -> nn.Module:
    """A frozen XLS-R of a configuration's sizes, with its layers' kernels in a precision."""
    settings = transformers.Wav2Vec2Config(
        hidden_size=config.width,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        intermediate_size=config.feed_forward_width,
        conv_dim=config.conv_channels,
        conv_bias=True,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
    )
    backbone = transformers.Wav2Vec2Model(settings).eval().requires_grad_(False).to(device)
    for module in backbone.encoder.layers.modules():
        if bfloat16 and isinstance(module, nn.Linear):
            module.bfloat16()
    return backbone


def frozen_inputs(backbone: nn.Module, waveforms: Tensor) -> tuple[Tensor, Tensor]:
    """What enters the first layer, and the query that routes. cljax caches both."""
    features = backbone.feature_projection(backbone.feature_extractor(waveforms).mT)[0]
    query = functional.normalize(features.mean(1), dim=-1)
    return features + backbone.encoder.pos_conv_embed(features), query


def with_full_tokens(layer: nn.Module, tokens: Tensor, hidden: Tensor) -> Tensor:
    """The authors' form: the tokens go through the whole layer, and are then dropped."""
    output = layer(torch.cat([tokens, hidden], 1))
    return (output[0] if isinstance(output, tuple) else output)[:, tokens.shape[1] :]


def with_keys_and_values(layer: nn.Module, tokens: Tensor, hidden: Tensor) -> Tensor:
    """cljax's form, with the same result: the tokens are only attended to."""
    attention, context = layer.attention, layer.layer_norm(torch.cat([tokens, hidden], 1))
    queries = attention.q_proj(context[:, tokens.shape[1] :].contiguous())
    parts = queries, attention.k_proj(context), attention.v_proj(context)
    by_head = (x.unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for x in parts)
    mixed = functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
    hidden = hidden + attention.out_proj(mixed)
    return hidden + layer.feed_forward(layer.final_layer_norm(hidden))


class RFPrompt(nn.Module):
    """The second task: one finished expert, and both extra losses."""

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.head = Aasist(width)
        real, first, residual = functional.normalize(torch.randn(3, layers, TOKENS, width), dim=-1)
        self.real, self.expert = nn.Parameter(real.clone()), nn.Parameter(first + 0.1 * residual)
        self.register_buffer("previous_real", real)
        self.register_buffer("first_expert", first)

    def forward(
        self, backbone: nn.Module, through: Layer, hidden: Tensor, query: Tensor, bfloat16: bool
    ) -> Tensor:
        """The loss, with the two classes in turn as labels."""
        experts = torch.stack([self.first_expert, self.expert])
        signatures = functional.normalize(experts.mean((1, 2)), dim=-1)
        routing = (query @ signatures.T / 0.1).softmax(1)
        fakes = torch.einsum("be,eltw->lbtw", routing, experts)
        for layer, real, fake in zip(backbone.encoder.layers, self.real, fakes, strict=True):
            tokens = functional.dropout(torch.cat([real.expand_as(fake), fake], 1), 0.1)
            with autocast(hidden, bfloat16):
                hidden = through(layer, tokens, hidden)
        drift = 1 - functional.cosine_similarity(self.real, self.previous_real, dim=-1).mean()
        new, old = (
            torch.linalg.qr(rows.mT).Q
            for rows in (self.expert - self.first_expert, self.first_expert)
        )
        overlap = (new.mT @ old).square().mean()
        # On a CPU, cljax's head is float32 too.
        with autocast(hidden, bfloat16 and hidden.is_cuda):
            logits = self.head(hidden).float()
        labels = torch.arange(len(hidden), device=hidden.device) % 2
        return functional.cross_entropy(logits, labels) + drift + 0.1 * overlap


def rfprompt_step(config: BackboneConfig, waveforms: Tensor, tuning: Tuning) -> Callable[[], None]:
    """A function that trains on one batch. Tuned, it starts from cached inputs, as cljax does."""
    backbone = random_backbone(config, waveforms.device.type, tuning.bfloat16)
    model = tuning.arranged(RFPrompt(config.layers, config.width).to(waveforms.device))
    inputs: Callable[[], tuple[Tensor, Tensor]] = partial(frozen_inputs, backbone, waveforms)
    through: Layer = with_full_tokens
    if tuning.channels_last:
        inputs, through = cache(inputs), with_keys_and_values
    if tuning.compiled:
        through = torch.compile(through, dynamic=False)
        model.head.convolve = torch.compile(model.head.convolve, dynamic=False)
    return tuning.step(model, lambda: model(backbone, through, *inputs(), tuning.bfloat16))
