"""Loading pretrained backbones from transformers checkpoints."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cljax.errors import InputError, raise_problems
from cljax.models.backbones import layout
from cljax.models.backbones.config import BackboneConfig
from cljax.models.backbones.layout import Backbone
from cljax.weights import hub
from cljax.weights.tensors import faults
from cljax.weights.torch_file import read_tensors

_EXTRACTOR_FILE = "preprocessor_config.json"
_POSITION = layout.POSITIONAL_KERNEL.removesuffix("weight")
# The magnitude and direction of a weight-normalised kernel, in PyTorch's old and new naming.
_WEIGHT_NORM_NAMES = [
    (f"{_POSITION}weight_g", f"{_POSITION}weight_v"),
    tuple(f"{_POSITION}parametrizations.weight.original{part}" for part in (0, 1)),
]
# Mapped pages count as the process's memory until their file is closed.
_REOPEN_AFTER_BYTES = 2**28


def load_config(name_or_dir: str | Path, *, layers: int | None = None) -> BackboneConfig:
    """Reads a backbone's configuration, without fetching its weights.

    Args:
        name_or_dir: A folder, or a name on the Hugging Face hub.
        layers: Keep only this many of the first layers.
    """
    path = hub.config_file(name_or_dir)
    settings = hub.read_json(path)
    try:
        config = BackboneConfig.from_transformers(settings)
    except (InputError, TypeError) as error:
        raise InputError(f"{path}: {error}") from error
    if config.is_conformer and (extractor := hub.beside_config(name_or_dir, _EXTRACTOR_FILE)):
        padding = hub.read_json(extractor).get("padding_value", 0)
        if not isinstance(padding, int | float):
            raise InputError(f"{extractor}: padding_value is {padding!r}. Make it a number.")
        config = dataclasses.replace(config, padding_value=float(padding))
    if layers is None:
        return config
    if not 1 <= layers <= config.layers:
        raise InputError(
            f"Cannot keep {layers} layers of {name_or_dir}. Choose from 1 to {config.layers}."
        )
    return dataclasses.replace(config, layers=layers)


def load_backbone(name_or_dir: str | Path, *, layers: int | None = None) -> Backbone:
    """Loads a backbone in float32, ignoring any head. The arguments are those of `load_config`."""
    config = load_config(name_or_dir, layers=layers)
    files = hub.weight_files(name_or_dir)
    checkpoint, shapes = _Checkpoint(files), layout.tensor_shapes(config)
    heading = (
        f"The weights of {name_or_dir} are damaged, or do not fit its config.json. "
        "Take both from one model."
    )
    absent = [name for name in shapes if name not in checkpoint]
    raise_problems(heading, [fault for name in absent for fault in faults(name, None, ())])

    def checked(name: str) -> np.ndarray:
        tensor = checkpoint.read(name)
        raise_problems(heading, faults(name, tensor, shapes[name]))
        return tensor

    weights = layout.assemble(config, checked)
    content = " ".join(map(hub.content_digest, files))
    return Backbone(config, weights, layout.fingerprint(config, content))


class _Checkpoint:
    """The tensors of all shards, under the names of a model without a head."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._open: dict[Path, Mapping[str, np.ndarray]] = {f: read_tensors(f) for f in files}
        self._bytes_read = 0
        file_of = {name: file for file, tensors in self._open.items() for name in tensors}
        anchor = f"{layout.PROJECTION}.weight"
        self._prefix = next((n.removesuffix(anchor) for n in file_of if n.endswith(anchor)), "")
        self._file_of = {
            name.removeprefix(self._prefix): file
            for name, file in file_of.items()
            if name.startswith(self._prefix)
        }
        self._weight_norm = next(
            (pair for pair in _WEIGHT_NORM_NAMES if all(name in self._file_of for name in pair)), ()
        )

    def __contains__(self, name: str) -> bool:
        return name in self._file_of or (
            name == layout.POSITIONAL_KERNEL and any(self._weight_norm)
        )

    def read(self, name: str) -> np.ndarray:
        if name == layout.POSITIONAL_KERNEL and self._weight_norm:
            magnitude, direction = (self.read(part).astype(float) for part in self._weight_norm)
            return magnitude * direction / np.sqrt(np.square(direction).sum((0, 1), keepdims=True))
        if self._bytes_read > _REOPEN_AFTER_BYTES:
            self._open, self._bytes_read = {}, 0
        file = self._file_of[name]
        if file not in self._open:
            self._open[file] = read_tensors(file)
        tensor = self._open[file][self._prefix + name]
        self._bytes_read += tensor.nbytes
        return tensor
