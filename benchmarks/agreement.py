"""How far the accelerator's formulation is from values that PyTorch computed in float64."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from safetensors.numpy import load_file

from cljax.models.aasist import POOL_SIZE, Aasist
from cljax.models.compute import Compute
from cljax.models.malrad import MAlrad
from cljax.optim.paths import Tree
from cljax.train.devices import compiler_options, unstack
from cljax.weights.aasist import read_variables
from cljax.weights.malrad import from_torch_names

Tensors = dict[str, np.ndarray]
# The golden files' inputs have these shapes, so that one program serves every case.
SHAPES = {"malrad": (4, 4, 16_000), "aasist": (3, 201, 1024)}
QUICK_SHAPES = {"malrad": (4, 4, 1024), "aasist": (3, 12, 16)}
PENALTY_WEIGHT = 1e-6
# Some gradients, such as that of a bias before a batch norm, are zero but for rounding.
NEGLIGIBLE_SHARE = 1e-10


class Errors(NamedTuple):
    """Distances in relative norm. Gradients are compared tensor by tensor."""

    logits: float
    median_gradient: float
    worst_gradient: float

    def within(self, limits: "Errors") -> bool:
        """False for a distance that is not a number."""
        return all(error <= limit for error, limit in zip(self, limits, strict=True))


# Rounding changes which of two near-equal values a pool keeps, and that moves the gradients.
LIMITS = {"float32": Errors(2e-4, 5e-3, 2e-2), "bfloat16": Errors(0.2, 0.5, np.inf)}


class Case(NamedTuple):
    """A batch, the variables, and what they should give."""

    variables: Tree
    inputs: np.ndarray
    labels: np.ndarray
    class_weights: np.ndarray
    logits: np.ndarray
    gradients: Tree


def variables_from_torch(tensors: Tensors) -> Tree:
    """The head's variables, from the authors' names."""
    features = jax.ShapeDtypeStruct((1, POOL_SIZE, tensors["LL.weight"].shape[1]), np.float32)
    return read_variables(tensors, Aasist(), features, "These are not the head's tensors:")


def make_case(model: str, weights: Tensors, expected: Tensors) -> Case:
    """Arranges tensors that are named as in the golden files."""
    convert = from_torch_names if model == "malrad" else variables_from_torch
    zeros = {name.removeprefix("model."): np.zeros_like(x) for name, x in weights.items()}
    gradients = {
        name.removeprefix("grad/").removeprefix("model."): x
        for name, x in expected.items()
        if name.startswith("grad/")
    }
    return Case(
        convert(weights),
        expected["waveforms" if model == "malrad" else "features"].astype(np.float32),
        expected["labels"].astype(np.int32),
        expected.get("class_weights", np.ones(2, np.float32)),
        np.stack([expected["eval_logits"], expected["train_logits"]]),
        convert(zeros | gradients)["params"],
    )


def golden_files(model: str, folder: Path) -> list[Path]:
    """The files of a model's weights and of its expected values."""
    return [folder / f"{model}_{part}.safetensors" for part in ("weights", "expected")]


def golden_case(model: str, folder: Path) -> Case:
    """The case that those files hold."""
    return make_case(model, *map(load_file, golden_files(model, folder)))


def random_case(model: str, shape: tuple[int, ...]) -> Case:
    """A case that the PyTorch baseline computes on the CPU."""
    from benchmarks.baselines import references

    return make_case(model, *getattr(references, model)(0, shape))


def _passes(module: nn.Module, case: Case) -> tuple[jax.Array, Tree]:
    def loss(params: Tree) -> tuple[jax.Array, jax.Array]:
        variables = {**case.variables, "params": params}
        output, _ = module.apply(variables, case.inputs, train=True, mutable="batch_stats")
        losses = optax.softmax_cross_entropy_with_integer_labels(output.logits, case.labels)
        mean = jnp.average(losses, weights=case.class_weights[case.labels])
        return mean + PENALTY_WEIGHT * sum(output.penalties.values()), output.logits

    gradients, logits = jax.grad(loss, has_aux=True)(case.variables["params"])
    inferred = module.apply(case.variables, case.inputs, train=False).logits
    return jnp.stack([inferred, logits]), gradients


def errors(case: Case, logits: np.ndarray, gradients: Tree) -> Errors:
    """Compares results with a case's."""

    def distance(found: Any, expected: Any) -> float:
        return np.linalg.norm(np.asarray(found, np.float64) - expected) / np.linalg.norm(expected)

    pairs = list(zip(jax.tree.leaves(gradients), jax.tree.leaves(case.gradients), strict=True))
    least = NEGLIGIBLE_SHARE * max(np.linalg.norm(expected) for _, expected in pairs)
    each = [distance(*pair) for pair in pairs if np.linalg.norm(pair[1]) > least]
    worst_logits = np.max([*map(distance, logits, case.logits)])
    return Errors(float(worst_logits), float(np.median(each)), float(np.max(each)))


def check(model: str, precision: Any, cases: Sequence[Case]) -> list[Errors]:
    """Runs M-ALRAD's cases together as lanes, and the head's in turn, as sweeps mostly do."""
    compute, jit = (
        Compute(precision, "native"),
        partial(jax.jit, compiler_options=compiler_options()),
    )
    with jax.default_matmul_precision("highest" if precision == "float32" else None):
        if model == "malrad":
            # With one lane, the convolutions would not be grouped.
            lanes = jax.tree.map(lambda *each: np.stack(each), *cases, cases[0])
            results = unstack(
                jit(jax.vmap(partial(_passes, MAlrad(compute=compute))))(lanes), len(cases)
            )
        else:
            program = jit(partial(_passes, Aasist(compute=compute, dropout=False)))
            results = [*map(program, cases)]
    return [errors(case, *result) for case, result in zip(cases, results, strict=True)]
