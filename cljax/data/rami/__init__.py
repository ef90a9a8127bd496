"""RAMI and its four sibling protocols (Xie et al., arXiv 2609.37586)."""

from cljax.data.rami.budget import limit_fakes
from cljax.data.rami.builder import build_protocols
from cljax.data.rami.draw import DrawSettings, draw_protocols
from cljax.data.rami.pool import pool_origin
from cljax.data.rami.protocol import common_groups, find_protocol, read_protocol

__all__ = [
    "DrawSettings",
    "build_protocols",
    "common_groups",
    "draw_protocols",
    "find_protocol",
    "limit_fakes",
    "pool_origin",
    "read_protocol",
]
