"""Carving speaker-disjoint dev and test sets out of training data."""

import hashlib
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

DEV_SHARE = 0.2
SEARCH_STARTS = 64
# Shares are whole thousandths, so that ties break the same way on every machine.
SHARE_UNITS = 1000
# Where in [0, 1) the hashes of each held-out split lie. Dev borders on both other splits, so it
# is the first to lend a speaker, and one seldom has to cross from training to test.
HELD_OUT_BANDS = {"test": (0.0, 0.2), "dev": (0.2, 0.4)}
MIN_TRAIN_SHARE = 0.4


def one_sided_tasks(table: pd.DataFrame, dev_speakers: Collection[str]) -> list[str]:
    """The tasks in which these speakers hold all of a class's utterances, or none of them."""
    in_dev = table["speaker"].isin(dev_speakers)
    sides = in_dev.groupby([table["task"], table["label"]]).nunique()
    return sorted({task for task, _ in sides.index[sides < 2]})


def choose_dev_speakers(table: pd.DataFrame, share: float = DEV_SHARE) -> frozenset[str]:
    """Searches for speakers who hold about `share` of each class of each task.

    Speakers are chosen for all tasks at once, since one may occur in several. The result
    depends only on the utterance counts by `speaker`, `task` and `label`. Having each class on
    both sides comes before the share; `one_sided_tasks` tells where that was not achieved.
    """
    by_speaker = table.groupby(["speaker", "task", "label"]).size()
    by_speaker = by_speaker.unstack(["task", "label"], fill_value=0)
    counts = by_speaker.to_numpy(np.int64)
    totals = counts.sum(axis=0)
    one_sided_cost = len(totals) * SHARE_UNITS**2

    def cost(dev_counts: np.ndarray) -> np.ndarray:
        error = dev_counts * SHARE_UNITS // totals - round(share * SHARE_UNITS)
        one_sided = (dev_counts == 0) | (dev_counts == totals)
        return (error**2 + one_sided * one_sided_cost).sum(axis=-1)

    def descend(in_dev: np.ndarray) -> np.ndarray:
        """Moves the speaker who helps most to the other side, until none helps."""
        while True:
            dev_counts = in_dev @ counts
            after_move = cost(dev_counts + np.where(in_dev[:, None], -counts, counts))
            if after_move.min() >= cost(dev_counts):
                return in_dev
            in_dev[after_move.argmin()] ^= True

    # NumPy promises never to change this generator's stream, unlike default_rng's.
    starts = np.random.RandomState(0).random_sample((SEARCH_STARTS, len(counts))) < share
    best = min(map(descend, starts), key=lambda in_dev: int(cost(in_dev @ counts)))
    return frozenset(by_speaker.index[best])


def split_by_hash(
    groups: Sequence[str], labels: np.ndarray, held_out: Collection[str], salt: str = ""
) -> np.ndarray | None:
    """Each utterance's split, with every group whole in one and both classes in each.

    A hash of its name gives a group its split, so a speaker has the same one in every task and
    in every manifest. A group is moved only to a split that would lack a class, or to a training
    set that would hold under `MIN_TRAIN_SHARE` of a class's groups.

    Args:
        groups: Each utterance's speaker, or whatever else must stay together.
        labels: Each utterance's class.
        held_out: The splits to make besides `train`.
        salt: Gives another draw.

    Returns:
        None if there is no such split: a class has fewer groups than there are splits.
    """
    codes, distinct = pd.factorize(np.array(groups, object))
    hashes = b"".join(hashlib.sha256(f"{salt}{name}".encode()).digest()[:8] for name in distinct)
    places, rank = np.unique(np.frombuffer(hashes, ">u8") / 2.0**64, return_inverse=True)
    group_of = rank[codes]
    holds = np.zeros((2, len(places)), bool)
    holds[labels, group_of] = True
    bands = {name: band for name, band in HELD_OUT_BANDS.items() if name in held_out}
    names, train = [*bands, "train"], len(bands)
    if holds.sum(axis=1).min() < len(names):
        return None

    splits = np.full(len(places), train)
    for split, (low, high) in enumerate(bands.values()):
        splits[(low <= places) & (places < high)] = split
    middles = [(low + high) / 2 for low, high in bands.values()] + [1.0]
    spare = np.ones(len(places), bool)
    for split, middle in enumerate(middles):
        anchors = _nearest_cover(np.abs(places - middle) * (splits != split), holds & spare)
        splits[anchors], spare[anchors] = split, False
    for of_class in holds:
        lacking = int(MIN_TRAIN_SHARE * of_class.sum()) - (of_class & (splits == train)).sum()
        movable = np.flatnonzero(of_class & spare & (splits != train))
        splits[movable[::-1][: max(lacking, 0)]] = train
    return np.array(names, object)[splits[group_of]]


def _nearest_cover(distances: np.ndarray, holds: np.ndarray) -> list[int]:
    """The nearest group with both classes, or the nearest pair with one each.

    Either uses up one holder of each class, so the choice never leaves a later split short.
    """
    genuine, spoofed = holds
    covers = [
        [int(np.where(kind, distances, np.inf).argmin()) for kind in kinds]
        for kinds in ([genuine & spoofed], [genuine & ~spoofed, spoofed & ~genuine])
        if all(kind.any() for kind in kinds)
    ]
    return min(covers, key=lambda cover: distances[cover].sum())
