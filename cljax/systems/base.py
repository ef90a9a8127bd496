"""All that one kind of detector needs, in one place. It knows no corpus."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from cljax.data.audio import Preprocessing
from cljax.data.augmentation import Augmentation
from cljax.data.cache import Progress, cache_audio
from cljax.data.corpus import Corpus
from cljax.models.compute import Compute
from cljax.models.own import Classifier
from cljax.optim.paths import Tree
from cljax.strategies.base import Entries, State, Strategy
from cljax.systems.views import with_views
from cljax.train.devices import tree_bytes
from cljax.train.problem import ArraySource, Network, Source
from cljax.train.schedule import Schedule

Settings = Mapping[str, Any]
"""JSON data, as `config.json` holds it."""
MethodDefaults = Mapping[str, Settings]
"""By method, the settings that replace its class's own."""

ARRAY = "a microphone array"
TWO_SECONDS = Preprocessing(samples=32_000, pad="repeat", normalise="standard", speech=True)
BRIEF = Schedule(
    epochs=10,
    learning_rate=2e-3,
    final_rate_share=0.01,
    cosine_share=1.0,
    weight_decay=5e-4,
    drop_last=False,
    break_ties_by_loss=True,
)


class Published(NamedTuple):
    """A detector from its authors' checkpoint."""

    system: "System"
    state: State
    strategy: Strategy = Strategy()


@dataclasses.dataclass(frozen=True)
class System:
    """A kind of detector. Training, scoring, updating and exporting all build it through this.

    As it stands it takes waveforms, and a subclass need only define `module`.

    Attributes:
        model: A dataclass of the architecture's sizes, which a run stores.
        schedule: The one that goes with those sizes.
        name: As it is registered.
        augmentation: Of the training set.
    """

    model: Any
    preprocessing: Preprocessing = TWO_SECONDS
    schedule: Schedule = BRIEF
    compute: Compute = dataclasses.field(default_factory=Compute)
    name: str = ""
    augmentation: Augmentation | None = dataclasses.field(default=None, kw_only=True)

    offers: ClassVar[tuple[str, ...]] = ()
    """The parts of the model that a strategy may need."""
    precisions: ClassVar[tuple[str, ...]] = ("float32", "bfloat16")

    def module(self) -> nn.Module:
        """Takes a batch of inputs and `train=`, and gives an `Output`."""
        raise NotImplementedError

    @cached_property
    def network(self) -> Network:
        return Network(self.module())

    @property
    def parts(self) -> frozenset[str]:
        return frozenset([*self.offers, *[ARRAY] * bool(self.preprocessing.microphones)])

    @property
    def method_defaults(self) -> MethodDefaults:
        return {}

    def __str__(self) -> str:
        count = self.preprocessing.microphones
        return self.name + (f" with {count} microphone{'s' * (count != 1)}" if count else "")

    def adjusted(self, **options: Any) -> Self:
        """With those of a command's options that it has a use for. None leaves a setting alone."""
        return self

    def settings(self) -> Settings:
        """What a run stores of it, and must find again when it goes on."""
        sizes = {name: getattr(self.model, name) for name in _plain_fields(self.model)}
        return {
            "training": dataclasses.asdict(self.schedule),
            "preprocessing": self.preprocessing.describe(),
            "model": sizes,
            "precision": self.compute.precision,
        } | ({"augmentation": dataclasses.asdict(self.augmentation)} if self.augmentation else {})

    def about(self) -> Settings:
        """What a run only records of it, such as where its files were."""
        return {}

    def fingerprint(self) -> str | None:
        """A digest of any weights that it needs and that no run stores."""
        return None

    def restored(self, settings: Settings, about: Settings) -> Self:
        """As a run had it, whatever the defaults are now."""
        return dataclasses.replace(
            self,
            model=dataclasses.replace(self.model, **as_arguments(settings["model"])),
            preprocessing=Preprocessing(**settings["preprocessing"]),
            schedule=Schedule(**settings["training"]),
            compute=Compute(settings["precision"]),
            augmentation=stored_augmentation(settings),
        )

    def published(self, path: Path, tensors: Mapping[str, np.ndarray]) -> Published | None:
        """The detector in a PyTorch checkpoint, if that is one of this kind."""
        return None

    def prepare(self, corpus: Corpus, on_progress: Progress | None = None) -> tuple[Source, str]:
        """Checks and decodes the audio. Returns the model's inputs and the data's fingerprint."""
        audio = cache_audio(corpus, self.preprocessing, on_progress)
        source = ArraySource(audio.waveforms, audio.read)
        if self.augmentation:
            source = with_views(audio, corpus, self.preprocessing, self.augmentation, on_progress)
        return source, audio.fingerprint

    def blank(self, rows: int = 1) -> Source:
        """Zeros in the shape of its inputs."""
        return ArraySource(np.broadcast_to(np.float32(0), (rows, *self.preprocessing.shape)))

    def cache_bytes(self, corpus: Corpus, strategies: Sequence[Strategy]) -> int:
        """The disk space that `prepare`'s inputs take."""
        return self.cached_rows(corpus) * tree_bytes(self.blank().row(()))

    def cached_rows(self, corpus: Corpus) -> int:
        """The corpus's rows, and the further views of those that it trains on."""
        further = self.augmentation.views - 1 if self.augmentation else 0
        return len(corpus.table) + further * int((corpus.table["split"] == "train").sum())

    def inputs(
        self,
        clips: Float[np.ndarray, "batch microphone sample"],
        names: tuple[str, ...],
        constants: Entries,
    ) -> Tree:
        """The module's inputs for prepared clips, with the same bits as `prepare` gives.

        Args:
            names: A strategy's `inputs`.
            constants: The network's, wherever the caller has put them.
        """
        return clips

    def traced_inputs(
        self,
        clips: Float[Array, "batch microphone sample"],
        names: tuple[str, ...],
        constants: Entries,
    ) -> Tree:
        """The same, inside a program."""
        return clips


@dataclasses.dataclass(frozen=True)
class OnWaveforms(System):
    """Your Linen module, from waveforms `[batch, microphone, sample]` to `[batch, feature]`."""

    precisions = ("float32",)

    def module(self) -> nn.Module:
        return Classifier(self.model)


def stored_augmentation(settings: Settings) -> Augmentation | None:
    """The one that a run's settings describe."""
    stored = settings.get("augmentation")
    return Augmentation(**as_arguments(stored)) if stored else None


def as_arguments(stored: Settings) -> dict[str, Any]:
    """Stored settings with tuples for JSON's lists, so that what holds them can be hashed."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {name: frozen(value) for name, value in stored.items()}


def _plain_fields(sizes: Any) -> list[str]:
    """Those that JSON can hold. A module's functions and submodules stay in its code."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(map(is_plain, value))
        return value is None or isinstance(value, bool | int | float | str)

    names = [x.name for x in dataclasses.fields(sizes) if x.name not in ("parent", "name")]
    return [name for name in names if is_plain(getattr(sizes, name))]
