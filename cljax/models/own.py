"""A user's Linen module as a detector."""

from typing import Any

import flax.linen as nn
from flax.errors import FlaxError
from jaxtyping import Array

from cljax.errors import InputError
from cljax.models.acoustics import acoustic_statistics
from cljax.models.layers import Linear
from cljax.models.output import Output
from cljax.models.speech import SpeechDetector


class Classifier(nn.Module):
    """Adds the last layer to a module's embedding, so that every model ends alike."""

    body: nn.Module

    fixed_features = staticmethod(acoustic_statistics)

    @nn.compact
    def __call__(self, inputs: Array, *, train: bool) -> Output:
        try:
            embedding = self.body(inputs, train=train)
        except FlaxError as error:
            raise InputError(
                f"{type(self.body).__name__} does not fit its variables with train={train}. Make "
                "the same layers in both modes, and use the code that trained any stored weights. "
                f"Flax says: {error}"
            ) from error
        shape = getattr(embedding, "shape", type(embedding).__name__)
        if not isinstance(shape, tuple) or shape[:-1] != inputs.shape[:1]:
            raise InputError(
                f"{type(self.body).__name__} gave {shape} for inputs of shape {inputs.shape}. "
                "It must return one array, [batch, feature]."
            )
        return Output(Linear(2, name="output")(embedding), {}, {"embedding": embedding})


class FrameClassifier(SpeechDetector):
    """The same on a frozen backbone, in AASIST's place."""

    body: Any = None
    compute: Any = None  # The module does its own arithmetic.

    is_unused = staticmethod(lambda path: False)

    @nn.nowrap
    def head(self) -> nn.Module:
        return Classifier(self.body)
