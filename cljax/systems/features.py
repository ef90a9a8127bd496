"""The frozen backbone's work on a corpus: done once, kept on disk, and streamed from there."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import pandas as pd

from cljax.data import cache_space
from cljax.data.audio import Preprocessing, read_input
from cljax.data.augmentation import Augmentation
from cljax.data.cache import (
    Progress,
    build_once,
    cache_entry,
    digest,
    map_in_threads,
    read_rows,
    samples_digest,
    write_array,
    writing_to_cache,
)
from cljax.errors import InputError
from cljax.models.backbones import Backbone, BackboneConfig
from cljax.models.compute import on_cpu
from cljax.models.modulations import STATISTICS
from cljax.models.speech import FIXED, HEAD_ONLY, frozen_inputs, pooled_depths
from cljax.train.devices import compiler_options, tree_bytes
from cljax.train.problem import Rows

# Part of the key: raise it when the inputs change, so that older caches are not read.
FEATURE_FORMAT_VERSION = 1
SPARE_DISK_BYTES = 2e9
# Inputs that come from one pass are stored together.
_TOGETHER = {name: bundle for bundle in (("embedded", "query"), FIXED) for name in bundle}


@dataclasses.dataclass(frozen=True)
class Caching:
    """How the backbone's results are kept.

    Attributes:
        precision: Of the frames. Vectors are float32.
        limit_gb: The most disk to use; by default the cache's bound. If the whole corpus needs
            more, only the task in training is kept, and the rest is computed when it is read.
    """

    precision: Literal["float16", "float32"] = "float16"
    limit_gb: float | None = None


@dataclasses.dataclass(frozen=True)
class BlankFeatures:
    """A `Source` of zeros with the real shapes, for estimates.

    Attributes:
        usual: The inputs of a strategy that names none.
    """

    config: BackboneConfig
    preprocessing: Preprocessing
    caching: Caching
    usual: tuple[str, ...] = HEAD_ONLY

    def row(self, names: tuple[str, ...]) -> dict[str, jax.ShapeDtypeStruct]:
        width, frames = self.config.width, self.config.frames(self.preprocessing.samples)
        pooled = 2 * width * len(pooled_depths(self.config.layers))
        sizes = {"query": width, "summary": width, "pooled": pooled, "modulations": STATISTICS}
        vectors = {name: jax.ShapeDtypeStruct((size,), np.float32) for name, size in sizes.items()}
        sequence = jax.ShapeDtypeStruct((frames, width), self.caching.precision)
        return {name: vectors.get(name, sequence) for name in names or self.usual}

    def read(self, rows: Rows, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        return {n: np.zeros((len(rows), *x.shape), x.dtype) for n, x in self.row(names).items()}

    def hold(self, tasks: Sequence[str], names: tuple[str, ...]) -> None:
        pass

    def bundles(self, names: Sequence[str]) -> list[tuple[str, ...]]:
        """The groups in which a strategy's inputs are computed and stored."""
        return sorted({_TOGETHER.get(name, (name,)) for name in names or self.usual})


@dataclasses.dataclass(frozen=True, eq=False)
class _Part:
    """The utterances of one task, split, class and view: the unit that is stored or dropped."""

    task: str
    split: str
    rows: Rows
    content: str


def frozen_batch_size() -> int:
    """One size for every use of the backbone, so that a clip always gives the same bits."""
    return 4 if on_cpu() else 32


@cache
def frozen_program(config: BackboneConfig, names: tuple[str, ...]) -> jax.stages.Wrapped:
    """`frozen_inputs`, compiled."""
    return jax.jit(partial(frozen_inputs, config, names), compiler_options=compiler_options())


class FeatureCache:
    """Implements `cljax.train.problem.Source`.

    Entries are keyed by the backbone and the audio itself, so runs and protocols share those that
    fit and can never read another backbone's. Stored and freshly computed rows are the same.

    Args:
        backbone: With its weights in the precision to compute in.
        table: The corpus's.
        audio_digests: One for each of its rows.
        on_progress: Follows the entries as they are made.
        augmentation: Makes the further views of training rows.
    """

    def __init__(
        self,
        backbone: Backbone,
        table: pd.DataFrame,
        audio_digests: np.ndarray,
        blank: BlankFeatures,
        on_progress: Progress | None = None,
        augmentation: Augmentation | None = None,
    ) -> None:
        self._backbone, self._blank, self._on_progress = backbone, blank, on_progress
        self._paths, self._digests = table["path"].tolist(), audio_digests
        self._parts: list[_Part] = []
        self._augmentation, self.views = augmentation, augmentation.views if augmentation else 1
        self._part_of, self._place_of = np.zeros((2, self.views * len(table)), int)
        for (task, split, _), found in table.groupby(["task", "split", "label"]).indices.items():
            rows = np.array(sorted(found, key=lambda row: audio_digests[row].tobytes()))
            content = hashlib.sha256(audio_digests[rows].tobytes()).hexdigest()
            self._add(_Part(task, split, rows, content))
            if augmentation and split == "train":
                for view in range(1, self.views):
                    seen = digest([content, augmentation.key(), view])
                    self._add(_Part(task, split, rows + view * len(table), seen))
        self._seen_bundles: set[tuple[str, ...]] = set()
        self.row = blank.row

    def _add(self, part: _Part) -> None:
        self._part_of[part.rows] = len(self._parts)
        self._place_of[part.rows] = np.arange(len(part.rows))
        self._parts.append(part)

    def _paths_of(self, rows: Rows) -> list[str]:
        return [self._paths[row] for row in rows % len(self._paths)]

    def _key(self, part: _Part, bundle: tuple[str, ...]) -> list[object]:
        settings = self._blank.preprocessing.describe(), self._blank.caching.precision
        backbone = self._backbone.fingerprint, self._backbone.config.padding_value
        return [FEATURE_FORMAT_VERSION, backbone, settings, bundle, part.content]

    def _folder(self, part: _Part, bundle: tuple[str, ...]) -> Path:
        return cache_entry("features", self._key(part, bundle))

    def _bytes(self, part: _Part, bundle: tuple[str, ...]) -> int:
        return len(part.rows) * tree_bytes(self.row(bundle))

    def hold(self, tasks: Sequence[str], names: tuple[str, ...]) -> None:
        """Stores the tasks' training and dev sets, and the test sets if the corpus fits whole."""
        self._seen_bundles.update(self._blank.bundles(names))
        with writing_to_cache("features"):
            missing, bound = self._reserve(tasks, names)
        done, total = 0, sum(len(part.rows) for part, _ in missing)

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            if self._on_progress:
                self._on_progress(done, total)

        for part, bundle in missing:
            write = partial(self._write, part, bundle, advance)
            key, size = self._key(part, bundle), self._bytes(part, bundle)
            sources = self._paths_of(part.rows)
            build_once("features", key, write, size, sources=sources, limit_bytes=bound)

    def _reserve(
        self, tasks: Sequence[str], names: tuple[str, ...]
    ) -> tuple[list[tuple[_Part, tuple[str, ...]]], float]:
        """Makes room. Returns the entries still to be made, and the bound on the whole cache."""
        entries = [(part, bundle) for bundle in self._seen_bundles for part in self._parts]
        folders = {entry: self._folder(*entry) for entry in entries}
        cache_space.release("features")
        cache_space.claim(*folders.values())
        stored = {entry for entry in entries if cache_space.is_whole(folders[entry])}
        limit_gb, bound = self._blank.caching.limit_gb, cache_space.limit_bytes()
        room = cache_space.room_bytes(bound if limit_gb is None else math.inf, SPARE_DISK_BYTES)
        room += sum(self._bytes(*entry) for entry in stored)
        if limit_gb is not None:
            room, bound = min(room, limit_gb * 1e9), max(bound, limit_gb * 1e9)
        all_fits = sum(self._bytes(*entry) for entry in entries) <= room
        needed = [p for p in self._parts if (all_fits if p.split == "test" else p.task in tasks)]
        wanted = [(part, bundle) for part in needed for bundle in self._blank.bundles(names)]
        if (size := sum(self._bytes(*entry) for entry in wanted)) > room:
            raise InputError(
                f"The features of task {'+'.join(tasks)} take {size / 1e9:.3g} GB, and there is "
                f"room for {max(room, 0) / 1e9:.3g}. Raise `cache_gb=`, or set CLJAX_CACHE to a "
                "larger disk." + " Fewer `views=` take less." * (self.views > 1)
            )
        if not all_fits:
            cache_space.release("features")
            cache_space.claim(*(folders[entry] for entry in wanted))
            cache_space.drop([e for e in cache_space.entries() if e.path in folders.values()])
        missing = [entry for entry in wanted if not cache_space.is_whole(folders[entry])]
        cache_space.make_room(bound, sum(self._bytes(*e) for e in missing), SPARE_DISK_BYTES)
        return missing, bound

    def _clip(self, row: int) -> np.ndarray:
        (view, row), heard = divmod(row, len(self._paths)), self._blank.preprocessing
        recording, clip = read_input(Path(self._paths[row]), heard)
        if samples_digest(recording) != self._digests[row].tobytes():
            raise InputError(
                f"{recording.name} has changed since the run began. Restore it, or start a new run."
            )
        return (
            self._augmentation.view(recording, heard, view) if self._augmentation and view else clip
        )

    def _write(
        self, part: _Part, bundle: tuple[str, ...], advance: Callable[[int], None], folder: Path
    ) -> None:
        first, *others = bundle
        small: dict[str, list[np.ndarray]] = {name: [] for name in others}

        def blocks() -> Iterator[np.ndarray]:
            for block in self._compute(part.rows, bundle):
                for name in others:
                    small[name].append(block[name])
                advance(len(block[first]))
                yield block[first]

        for name, rows in {first: blocks(), **small}.items():
            row = self.row(bundle)[name]
            write_array(folder / f"{name}.npy", (len(part.rows), *row.shape), rows, row.dtype)

    def _compute(self, rows: Rows, bundle: tuple[str, ...]) -> Iterator[dict[str, np.ndarray]]:
        size = frozen_batch_size()
        paths, shapes = self._paths_of(rows), self.row(bundle)
        clips = map_in_threads(self._clip, rows.tolist())
        for start in range(0, len(rows), size):
            count = min(size, len(rows) - start)
            waveforms = np.pad([next(clips)[0] for _ in range(count)], ((0, size - count), (0, 0)))
            found = frozen_program(self._backbone.config, bundle)(self._backbone.weights, waveforms)
            with np.errstate(over="ignore"):
                block = {n: np.asarray(found[n])[:count].astype(x.dtype) for n, x in shapes.items()}
            if not all(np.isfinite(values).all() for values in block.values()):
                raise InputError(
                    f"The backbone's output for {paths[start]} or a file near it does not fit "
                    f"{self._blank.caching.precision}. Give `cache_precision=float32`, "
                    "with a new `out=`."
                )
            yield block

    def read(self, rows: Rows, names: tuple[str, ...]) -> dict[str, np.ndarray]:
        inputs = self._blank.read(rows, names)
        for index in np.unique(self._part_of[rows]):
            places = np.flatnonzero(self._part_of[rows] == index)
            for bundle in self._blank.bundles(names):
                found = self._read_part(self._parts[index], bundle, rows[places])
                for name in inputs.keys() & found.keys():
                    inputs[name][places] = found.pop(name)
        return inputs

    def _read_part(self, part: _Part, bundle: tuple[str, ...], rows: Rows) -> dict[str, np.ndarray]:
        folder = self._folder(part, bundle)
        try:
            return {n: read_rows(folder / f"{n}.npy", self._place_of[rows]) for n in bundle}
        except FileNotFoundError:
            blocks = list(self._compute(rows, bundle))
            return {name: np.concatenate([block[name] for block in blocks]) for name in bundle}
