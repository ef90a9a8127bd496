"""M-ALRAD's variables from a checkpoint of the authors' PyTorch program."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from cljax.errors import InputError, raise_problems
from cljax.models.malrad import MAlrad, MAlradSizes
from cljax.weights.tensors import faults, from_torch, torch_shape
from cljax.weights.torch_file import read_checkpoint

_BEAMFORMER = "bm_weights."
_FIRST_KERNEL = "bm_weights.param_estimator.0.weight"
_SAMPLE_RATE_HZ = 16_000
_AFFINE = {
    "bm_weights.param_estimator.0": "beamformer/conv_in",
    "bm_weights.param_estimator.3": "beamformer/conv_out",
    "heatmap.0": "attention/conv1",
    "heatmap.3": "attention/conv2",
    "heatmap.6": "attention/conv_out",
    **{f"conv{block}": f"block{block}/conv" for block in (1, 2, 3)},
    "fc": "output",
}
_NORMS = {
    "bm_weights.param_estimator.1": "beamformer/norm",
    "heatmap.1": "attention/norm1",
    "heatmap.4": "attention/norm2",
    **{f"bn{block}": f"block{block}/norm" for block in (1, 2, 3)},
}


def _paths_by_torch_name() -> dict[str, str]:
    paths = {}
    for theirs, ours in _AFFINE.items():
        paths[f"{theirs}.weight"] = f"params/{ours}/kernel"
        paths[f"{theirs}.bias"] = f"params/{ours}/bias"
    for theirs, ours in _NORMS.items():
        paths[f"{theirs}.weight"] = f"params/{ours}/scale"
        paths[f"{theirs}.bias"] = f"params/{ours}/bias"
        paths[f"{theirs}.running_mean"] = f"batch_stats/{ours}/mean"
        paths[f"{theirs}.running_var"] = f"batch_stats/{ours}/var"
    for gru in ("gru1", "gru2"):
        for suffix, direction in (("l0", "forward"), ("l0_reverse", "backward")):
            for theirs, ours in (("ih", "input"), ("hh", "hidden")):
                stem = f"params/{gru}/{direction}/{ours}"
                paths[f"{gru}.weight_{theirs}_{suffix}"] = f"{stem}_kernel"
                paths[f"{gru}.bias_{theirs}_{suffix}"] = f"{stem}_bias"
    return paths


def _without_prefix(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        name.removeprefix("model.").removeprefix("_backbone."): tensor
        for name, tensor in tensors.items()
    }


def from_torch_names(tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Arranges weights, statistics or gradients under the authors' names as Linen variables.

    Names may start with `model.`. Those that are no variable of the model are left out.
    """
    paths = _paths_by_torch_name()
    flat = {
        paths[name]: from_torch(tensor)
        for name, tensor in _without_prefix(tensors).items()
        if name in paths
    }
    return unflatten_dict(flat, sep="/")


def read_malrad(path: str | Path) -> tuple[MAlradSizes, int, dict[str, Any]]:
    """Reads the sizes (the paper's), the number of microphones and the variables.

    Of a TSB checkpoint, the variables hold the last trained beamformer. Any earlier ones are in
    their entry `memory`, as `cljax.strategies.tsb.TSB` keeps them.

    Raises:
        InputError: The file is unreadable or records other sizes, or tensors are missing,
            misshapen or not finite.
    """
    checkpoint, sizes = read_checkpoint(path), MAlradSizes()
    tensors = _without_prefix(checkpoint.tensors)
    first = tensors.get(_FIRST_KERNEL)
    if first is None or first.ndim != 4:
        raise InputError(
            f"{path} has no convolution kernel named {_FIRST_KERNEL}; its first tensor is "
            f"{next(iter(tensors))}. Give a checkpoint of M-ALRAD."
        )
    microphones = max(first.shape[1] // 2, 1)
    expected = _variable_shapes(sizes, microphones)
    shapes = {name: expected[at] for name, at in _paths_by_torch_name().items() if at in expected}
    sources = [
        {name: name.replace(_BEAMFORMER, beamformer) for name in shapes}
        for beamformer in _trained_beamformers(tensors, checkpoint.settings.get("task_idx"))
    ]
    needed = {source[name]: torch_shape(shapes[name]) for source in sources for name in shapes}
    problems = [fault for name in needed for fault in faults(name, tensors.get(name), needed[name])]
    papers = {"fs": _SAMPLE_RATE_HZ, "n_fft": sizes.fft_size, "hop_length": sizes.fft_size // 2}
    problems += [
        f"{name} is {checkpoint.settings[name]}, not {value}"
        for name, value in papers.items()
        if checkpoint.settings.get(name, value) != value
    ]
    raise_problems(
        f"{path} is not M-ALRAD at the paper's sizes. Give a complete checkpoint of that model.",
        problems,
    )
    *earlier, variables = (
        from_torch_names({name: tensors[stored] for name, stored in source.items()})
        for source in sources
    )
    if earlier:
        finished = [{kind: tree["beamformer"] for kind, tree in one.items()} for one in earlier]
        variables["memory"] = {"beamformers": finished}
    return sizes, microphones, variables


def _trained_beamformers(tensors: Mapping[str, np.ndarray], last_task: int | None) -> list[str]:
    """How the names begin of the beamformers that inference uses, oldest first.

    TSB has one for every task to come. Each starts as a copy of the model's own, which never
    trains, so a file that does not record its task still shows which have moved.
    """
    names = (f"beamformers.{task}." for task in itertools.count())
    bank = list(
        itertools.takewhile(lambda name: _FIRST_KERNEL.replace(_BEAMFORMER, name) in tensors, names)
    )
    if not bank:
        return [_BEAMFORMER]
    if last_task is None:
        start = tensors[_FIRST_KERNEL]
        kernels = [tensors[_FIRST_KERNEL.replace(_BEAMFORMER, name)] for name in bank]
        moved = [task for task, kernel in enumerate(kernels) if not np.array_equal(kernel, start)]
        last_task = max(moved, default=0)
    # One past the bank is enough to have a task without a beamformer named as missing.
    return [f"beamformers.{task}." for task in range(min(max(last_task, 0), len(bank)) + 1)]


def _variable_shapes(sizes: MAlradSizes, microphones: int) -> dict[str, tuple[int, ...]]:
    silence = np.zeros((1, microphones, sizes.fft_size), np.float32)
    variables = jax.eval_shape(lambda: MAlrad(sizes).init(jax.random.key(0), silence, train=False))
    return {path: leaf.shape for path, leaf in flatten_dict(variables, sep="/").items()}
