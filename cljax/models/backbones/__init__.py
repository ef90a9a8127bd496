"""Frozen speech backbones: wav2vec 2.0 (with XLS-R), WavLM and W2V-BERT 2.0.

Each is three pure functions of a configuration and a tree of weights: `front_end`, `embed` and
`encode`. `cljax.weights.backbones` loads pretrained weights.
"""

from cljax.models.backbones.attention import Prefix, portable_attention
from cljax.models.backbones.config import XLS_R_300M, BackboneConfig
from cljax.models.backbones.encoder import Encoded, PrefixSegment, encode, stored_prefix
from cljax.models.backbones.front import embed, front_end, positional_kernel
from cljax.models.backbones.layout import Backbone, Weights, cast_weights, random_backbone

__all__ = [
    "XLS_R_300M",
    "Backbone",
    "BackboneConfig",
    "Encoded",
    "Prefix",
    "PrefixSegment",
    "Weights",
    "cast_weights",
    "embed",
    "encode",
    "front_end",
    "portable_attention",
    "positional_kernel",
    "random_backbone",
    "stored_prefix",
]
