"""Writing training curves as TensorBoard event files."""

import contextlib
import math
import time
from pathlib import Path

from cljax.errors import InputError
from cljax.files import atomic
from cljax.report.merged import TRAINING_KEY, Merged
from cljax.runs.layout import folder_name

EVENTS_FILE = "events.out.tfevents.cljax"
"""One fixed name, so that writing again replaces the curves instead of doubling them."""


def write_curves(merged: Merged, folder: Path) -> None:
    """Writes a TensorBoard run `METHOD/PREFIX/seed_N` for each training, a step for each epoch."""
    history = merged.read_history(also=lambda _: True)
    if history.empty:
        raise InputError(
            f"{', '.join(map(str, merged.paths))} holds no training curves. Give run folders, "
            "which have a history.csv, or leave out `tensorboard=`."
        )
    names = [name for name in history if name not in (*TRAINING_KEY, "epoch", "selected")]
    group = "simulated/" if merged.spec.simulated else ""
    split = "test_" if merged.spec.selection == "test" else "dev_"
    tags = [group + (split + name[4:] if name.startswith("dev_") else name) for name in names]
    epochs, values = history["epoch"].tolist(), history[names].to_numpy().tolist()
    try:
        for (method, prefix, seed), rows in history.groupby(TRAINING_KEY).indices.items():
            # The writer would take a relative path such as s3:x for an address.
            run = folder.absolute() / folder_name(method) / folder_name(prefix) / f"seed_{seed}"
            curves = {epochs[row]: dict(zip(tags, values[row], strict=True)) for row in rows}
            _write_events(run / EVENTS_FILE, curves)
    except OSError as error:
        raise InputError(
            f"Cannot write the curves to {folder}: {error.strerror}. Choose another folder."
        ) from error


def _write_events(path: Path, curves: dict[int, dict[str, float]]) -> None:
    # Importing takes half a second. SummaryWriter would start a thread for every training.
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event

    with atomic(path) as scratch, contextlib.closing(RecordWriter(str(scratch))) as writer:
        writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for epoch, figures in curves.items():
            event = Event(wall_time=time.time(), step=epoch)
            for tag, value in figures.items():
                if not math.isnan(value):
                    event.summary.value.add(tag=tag, simple_value=value)
            writer.write(event.SerializeToString())
