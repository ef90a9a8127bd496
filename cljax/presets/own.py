"""Any model on a user's own recordings."""

import dataclasses
from functools import partial
from pathlib import Path

from rich.table import Column, Table

from cljax.data.augmentation import KINDS, Augmentation
from cljax.data.corpus import SPLITS, Corpus
from cljax.data.listings import Reading
from cljax.data.manifest import MAX_TASKS, OWN_COLUMNS, inspect_manifest
from cljax.data.speechless import without_speechless
from cljax.data.survey import (
    MAX_CHANNELS,
    channel_remarks,
    refuse_shortcuts,
    shortcut_remarks,
    survey_audio,
)
from cljax.data.task_names import orderings_in_keys
from cljax.errors import InputError, raise_problems
from cljax.presets.common import Placed, adjusted, experiment_of, method_names
from cljax.presets.options import OwnOptions, joined
from cljax.runs.spec import RunSpec
from cljax.screen import Screen
from cljax.strategies.base import BACKBONE
from cljax.sweeps.experiment import Setup
from cljax.sweeps.folder import stored_spec
from cljax.systems import SYSTEMS, System
from cljax.systems.base import ARRAY, stored_augmentation
from cljax.systems.registry import read_published, scales_of
from cljax.train.methods import PLAIN, needs_of
from cljax.train.plan import START

_NEEDS_OF_OPTIONS: dict[str, tuple[str, ...]] = {
    "backbone": (BACKBONE,),
    "layers": (BACKBONE,),
    "lora": (BACKBONE,),
    "microphones": (ARRAY,),
}
DEFAULT_METHOD = "lda"
# The default method trains no network, and would ignore these.
_TRAINING_OPTIONS = {
    "model",
    "scale",
    "start_from",
    "lora",
    "epochs",
    "batch_size",
    "learning_rate",
}


def place(options: OwnOptions, screen: Screen) -> Placed:
    """Checks the manifests and their audio, chooses a model, and says what it found.

    Raises:
        InputError: Listing what is wrong with the table and with the audio.
    """
    if not options.manifests:
        raise InputError("Give a manifest: a table with the columns path and label.")
    published = read_published(options.start_from) if options.start_from else None
    candidates = _candidates(options, published and published.system)
    reading = Reading(options.genuine_label, options.root, options.task_column)
    corpus, problems = inspect_manifest(options.manifests, reading, test_on=options.test_on)
    headers, faults = survey_audio(corpus.table)
    raise_problems(f"{corpus.source} cannot be used:", problems + faults)

    # Unseen tasks have no say in the model.
    titles = corpus.task_titles
    is_unseen = headers["task_title"].isin([titles[task] for task in corpus.unseen_tasks])
    of_learned = headers[~is_unseen]
    fewest, most = int(of_learned["channels"].min()), int(of_learned["channels"].max())
    folder = options.out or Path("runs", corpus.source.resolve().stem)
    system = min(candidates, key=lambda system: (ARRAY in system.parts) != (fewest > 1))
    system, stored = adjusted(system, options, folder), stored_spec(folder)
    system = _trained_for_channels(system, options, stored)
    options = _with_method(options, stored)
    heard = system.preprocessing
    # A published detector keeps its way of hearing, as does a run that began with another.
    if not published and heard.holds_speech:
        speech = not stored or stored.settings["preprocessing"].get("speech", False)
        heard = dataclasses.replace(heard, speech=speech)
    if not published and ARRAY in system.parts:
        # A model may decide at its last frame, and learn little through a silent tail.
        microphones = options.microphones or most
        heard = dataclasses.replace(heard, microphones=microphones, fit_channels=True, pad="repeat")
    refuse_shortcuts(of_learned, heard, corpus.source)
    remarks = corpus.remarks + shortcut_remarks(headers) + heard.remarks
    remarks += channel_remarks(headers["channels"][is_unseen], heard.microphones)
    about = {"fewest_channels": fewest} if ARRAY in system.parts else {}
    corpus = dataclasses.replace(corpus, remarks=remarks, about=about)
    if (heard.speech or published) and not getattr(options, "dry_run", False):
        with screen.progress() as show:
            corpus = without_speechless(corpus, heard, partial(show, "Finding speech"))

    about = {"checkpoint": options.start_from.name} if options.start_from else {}  # type: ignore[dict-item]
    spec = RunSpec(own_data=True, task_titles=titles, about=about)
    system = dataclasses.replace(system, preprocessing=heard)
    setup = Setup(corpus, system, spec, start=published and published.state)
    named = {task: titles[task] for task in corpus.tasks} | ({START: START} if published else {})
    options = dataclasses.replace(
        options, orderings=orderings_in_keys(joined(options.orderings), named)
    )
    _introduce(corpus, system, options, screen)
    references = options.references and len(corpus.tasks) > 1
    return Placed(experiment_of(options, setup, 1, references), folder)


def _with_method(options: OwnOptions, stored: RunSpec | None) -> OwnOptions:
    """With a method, if none is given. A run that has begun goes on with its first."""
    if options.method:
        return options
    usual = PLAIN if _TRAINING_OPTIONS & options.given().keys() else DEFAULT_METHOD
    method = stored.methods[0] if stored and stored.methods else usual
    references = options.references and method != DEFAULT_METHOD
    return dataclasses.replace(options, method=method, references=references)


def _trained_for_channels(system: System, options: OwnOptions, stored: RunSpec | None) -> System:
    """With balanced classes and augmentation. A run that has begun keeps what it had."""
    # A room, a narrow band and distortion are the very signs of a replay, which arrays look for.
    usual = system.augmentation or Augmentation(
        ("crop", "noise") if ARRAY in system.parts else KINDS
    )
    augmentation = stored_augmentation(stored.settings) if stored else usual
    if options.augment is not None:
        words = set(joined(options.augment).lower().replace(",", " ").split())
        kinds = (*(kind for kind in KINDS if kind in words), *sorted(words - set(KINDS)))
        base = augmentation or usual
        augmentation = None if words == {"none"} else dataclasses.replace(base, kinds=kinds)
    if options.views is not None:
        if augmentation is None:
            raise InputError("`views=` needs augmentation. Leave it out, or give `augment=`.")
        augmentation = dataclasses.replace(augmentation, views=options.views)
    balanced = stored.settings["training"]["balance_classes"] if stored else True
    schedule = dataclasses.replace(system.schedule, balance_classes=balanced)
    return dataclasses.replace(system, schedule=schedule, augmentation=augmentation)


def _candidates(options: OwnOptions, published: System | None) -> list[System]:
    """The systems that have every part that the options and the methods need."""
    if options.microphones is not None and not 1 <= options.microphones <= MAX_CHANNELS:
        raise InputError(f"`microphones=` must be from 1 to {MAX_CHANNELS}.")
    names = [options.model] if options.model else list(SYSTEMS)
    systems = [getattr(scales_of(name), options.scale or "small") for name in names]
    if published:
        usual = next((system for system in systems if system.name == published.name), None)
        if usual is None or options.microphones:
            raise InputError(
                f"{options.start_from} holds {published}. Leave `model=` and `microphones=` out."
            )
        length = {"epochs": usual.schedule.epochs, "batch_size": usual.schedule.batch_size}
        schedule = dataclasses.replace(published.schedule, **length, break_ties_by_loss=True)
        systems = [dataclasses.replace(published, schedule=schedule)]
    given = options.given()
    needs = {f"`{name}=`": parts for name, parts in _NEEDS_OF_OPTIONS.items() if name in given}
    methods = method_names(options.method, {})
    needs |= {f"the method {name}": parts for name, parts in needs_of(methods).items()}
    if fitting := [x for x in systems if all(x.parts >= set(parts) for parts in needs.values())]:
        return fitting
    unmet = {k: v for k, v in needs.items() if not all(x.parts >= set(v) for x in systems)}
    wishes = "; ".join(f"{what} needs {parts[0]}" for what, parts in unmet.items())
    lacking = f"{systems[0].name} does not fit" if len(systems) == 1 else "none fits"
    raise InputError(f"A run has one model, and {lacking}: {wishes}. Leave one side out.")


def _introduce(corpus: Corpus, system: System, options: OwnOptions, screen: Screen) -> None:
    """Shows how the manifest was read and which model it gets, before the long work."""
    counts, titles = corpus.split_counts, corpus.task_titles
    table = Table(Column("Genuine + spoofed", overflow="fold"), *SPLITS, box=None)
    for task in (*corpus.tasks, *corpus.unseen_tasks):
        sizes = (" + ".join(f"{size:,}" for size in counts[task].get(s, ())) for s in SPLITS)
        name = task if task == titles[task] else f"{titles[task]} (key {task})"
        table.add_row(name + " (unseen)" * (task in corpus.unseen_tasks), *sizes)
    screen.table(table)
    heard, start = system.preprocessing, options.start_from
    part = f"{heard.samples / heard.sample_rate_hz:g} s{' of speech' * heard.speech}"
    size = (
        f"from {start} as the task '{START}'"
        if start
        else f"at the {options.scale or 'small'} scale"
    )
    screen.say(f"Model: {system}, {size}. It hears each file's first {part}.")
    if options.method == DEFAULT_METHOD:
        screen.say("Method: lda, which trains no network. `method=naive` fine-tunes this one.")
    if augmented := system.augmentation:
        kinds = ", ".join(augmented.kinds)
        screen.say(f"Training adds {augmented.views - 1} views of each file, with {kinds}.")
    if len(corpus.tasks) == 1:
        learned = corpus.table[corpus.table["task"].isin(corpus.tasks)]
        values = learned.drop(columns=OWN_COLUMNS).nunique()
        if columns := ", ".join(values.index[values.between(2, MAX_TASKS)]):
            screen.say(f"This is one task. `task_column=` makes several from one of: {columns}.")
    for remark in corpus.remarks:
        screen.remark(remark)
