"""Checking a checkpoint's tensors, and PyTorch's order of a kernel's axes."""

import numpy as np

Shape = tuple[int, ...]


def faults(name: str, tensor: np.ndarray | None, shape: Shape) -> list[str]:
    """Says if a tensor is missing, misshapen or not finite."""
    if tensor is None:
        return [f"{name} is missing"]
    if tensor.shape != shape:
        return [f"{name} has the shape {tensor.shape}, not {shape}"]
    return [] if np.isfinite(tensor).all() else [f"{name} is not finite"]


def torch_shape(shape: Shape) -> Shape:
    """`[outputs, inputs, *taps]`, for a kernel that is `[*taps, inputs, outputs]` in Flax."""
    return (*reversed(shape[-2:]), *shape[:-2])


def from_torch(tensor: np.ndarray) -> np.ndarray:
    """A float32 copy of a kernel, in Flax's order, or of a vector."""
    ours = np.moveaxis(tensor, (0, 1), (-1, -2)) if tensor.ndim > 1 else tensor
    return np.array(ours, np.float32, order="C")
