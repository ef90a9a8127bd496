"""The sizes and layout of a backbone."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from cljax.errors import InputError

FAMILIES = ("wav2vec2", "wavlm", "wav2vec2-bert")
ACTIVATIONS = ("gelu", "swish", "silu", "relu")

# W2V-BERT's stock features.
MEL_BINS = 80
MEL_WINDOW_SAMPLES = 400
MEL_HOP_SAMPLES = 160
MEL_PADDING_VALUE = 1.0

_FIELD_OF_SETTING = {
    "num_hidden_layers": "layers",
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "intermediate_size": "feed_forward_width",
    "hidden_act": "activation",
    "layer_norm_eps": "norm_epsilon",
    "do_stable_layer_norm": "pre_norm",
    "conv_dim": "conv_channels",
    "conv_kernel": "conv_taps",
    "conv_stride": "conv_strides",
    "conv_bias": "conv_bias",
    "feat_extract_norm": "conv_norm",
    "num_conv_pos_embeddings": "position_taps",
    "num_conv_pos_embedding_groups": "position_groups",
    "num_buckets": "distance_buckets",
    "max_bucket_distance": "max_bucket_distance",
    "left_max_position_embeddings": "max_left_distance",
    "right_max_position_embeddings": "max_right_distance",
    "conv_depthwise_kernel_size": "depthwise_taps",
}
_ONLY_SUPPORTED_VALUE = {
    "add_adapter": False,
    "adapter_attn_dim": None,
    "feat_extract_activation": "gelu",
    "feature_projection_input_dim": 2 * MEL_BINS,
    "position_embeddings_type": "relative_key",
}


@dataclasses.dataclass(frozen=True)
class BackboneConfig:
    """A backbone's architecture. The defaults are those of wav2vec 2.0 base."""

    family: str = "wav2vec2"
    layers: int = 12
    width: int = 768
    heads: int = 12
    feed_forward_width: int = 3072
    activation: str = "gelu"
    norm_epsilon: float = 1e-5
    # wav2vec 2.0 and WavLM
    pre_norm: bool = False
    conv_channels: tuple[int, ...] = (512,) * 7
    conv_taps: tuple[int, ...] = (10, 3, 3, 3, 3, 2, 2)
    conv_strides: tuple[int, ...] = (5, 2, 2, 2, 2, 2, 2)
    conv_bias: bool = False
    conv_norm: str = "group"
    position_taps: int = 128
    position_groups: int = 16
    # WavLM
    distance_buckets: int = 320
    max_bucket_distance: int = 800
    # W2V-BERT
    max_left_distance: int = 64
    max_right_distance: int = 8
    depthwise_taps: int = 31
    # The feature extractor's. It is left out of the text that fingerprints the checkpoint.
    padding_value: float = dataclasses.field(default=0.0, repr=False)

    def __post_init__(self) -> None:
        for name, allowed in [
            ("family", FAMILIES),
            ("activation", ACTIVATIONS),
            ("conv_norm", ("group", "layer")),
        ]:
            if getattr(self, name) not in allowed:
                raise InputError(
                    f"The backbone {name} {getattr(self, name)!r} is not supported. "
                    f"Choose a model with one of: {', '.join(allowed)}."
                )
        sizes = (self.layers, self.width, self.heads, self.feed_forward_width)
        if not all(isinstance(size, int) and size > 0 for size in sizes) or self.width % self.heads:
            raise InputError(
                "A backbone's layers, width, heads and feed-forward width must be positive whole "
                f"numbers, and the heads must divide the width; got {sizes}."
            )
        if not len(self.conv_channels) == len(self.conv_taps) == len(self.conv_strides):
            raise InputError("Give each convolution one channel count, kernel size and stride.")

    @classmethod
    def from_transformers(cls, settings: Mapping[str, Any]) -> Self:
        """Reads the content of a `config.json`, or a transformers configuration's `to_dict()`."""
        config = cls(family=settings.get("model_type", "(no model_type)"))
        if config.is_conformer:
            config = dataclasses.replace(
                config,
                layers=24,
                width=1024,
                heads=16,
                feed_forward_width=4096,
                activation="swish",
                padding_value=MEL_PADDING_VALUE,
            )
        for name, supported in _ONLY_SUPPORTED_VALUE.items():
            if settings.get(name, supported) != supported:
                raise InputError(
                    f"The backbone setting {name}={settings[name]!r} is not supported. "
                    f"Choose a model with {name}={supported!r}."
                )
        given: dict[str, Any] = {
            _FIELD_OF_SETTING[name]: tuple(value) if isinstance(value, list) else value
            for name, value in settings.items()
            if name in _FIELD_OF_SETTING
        }
        return dataclasses.replace(config, **given)

    @property
    def is_conformer(self) -> bool:
        return self.family == "wav2vec2-bert"

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    def frames(self, samples: int) -> int:
        """How many frames a clip gives; 0 if it is too short."""
        if self.is_conformer:
            windows = _mel_windows(samples)
            return (windows + 1) // 2 if windows > 1 else 0
        for taps, stride in zip(self.conv_taps, self.conv_strides, strict=True):
            samples = max((samples - taps) // stride + 1, 0)
        return samples

    def for_clips(self, samples: int) -> Self:
        """Without a padding value, if clips of that length have no odd frame to pad."""
        return self if _mel_windows(samples) % 2 else dataclasses.replace(self, padding_value=0.0)


def _mel_windows(samples: int) -> int:
    return (samples - MEL_WINDOW_SAMPLES) // MEL_HOP_SAMPLES + 1


XLS_R_300M = BackboneConfig(
    layers=24,
    width=1024,
    heads=16,
    feed_forward_width=4096,
    pre_norm=True,
    conv_bias=True,
    conv_norm="layer",
)
