"""Teaching a stored model one more task, into a new run folder, without the old audio."""

import dataclasses
import itertools
import json
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from cljax.data.corpus import Corpus
from cljax.data.listings import Reading
from cljax.data.manifest import Manifests, inspect_manifest
from cljax.data.speechless import without_speechless
from cljax.data.survey import channel_remarks, refuse_shortcuts, shortcut_remarks, survey_audio
from cljax.data.task_names import task_key
from cljax.errors import InputError, raise_problems
from cljax.files import atomic
from cljax.models.output import bonafide_score
from cljax.runs.layout import DEV_SCORES_FILE, OUTCOME_FILE, RunPaths
from cljax.runs.measures import measure
from cljax.runs.results import UTTERANCES_FILE, read_written
from cljax.runs.saved import Saved, stored_system
from cljax.runs.spec import RunSpec
from cljax.runs.store import RunStore, read_outcome, write_text, writing_to
from cljax.sweeps.experiment import Plan, Setup, asking_for, check_trainable
from cljax.sweeps.folder import Show, opened
from cljax.sweeps.leaks import read_heard
from cljax.systems import System
from cljax.train.lineage import ancestry
from cljax.train.methods import by_key
from cljax.train.plan import REFERENCES, START, Node, TaskSequence
from cljax.train.problem import Problem
from cljax.train.sweep import Keeping, Sweep


def read_new_task(
    saved: Saved, manifest: Path | str, task: str | None, reading: Reading, test_on: Manifests = ()
) -> Corpus:
    """A manifest's one new task, any unseen ones, and the learned tasks' test sets still on disk.

    A task without a name gets the next number.
    """
    learned, heard = saved.sequence.ordering, stored_system(saved.folder, saved.spec).preprocessing
    numbers = map(str, itertools.count(len(learned) + 1))
    name = task or next(number for number in numbers if number not in learned)
    corpus, problems = inspect_manifest(manifest, reading, name, test_on)
    table = corpus.table
    titles = corpus.task_titles
    only_tested = tuple(f"task {titles[k]!r} has no training rows" for k in learned if k in titles)
    only_tested += tuple(f"task {k} has no " for k in learned if k in corpus.unseen_tasks)
    raise_problems(
        f"{corpus.source} cannot be used:", [p for p in problems if not p.startswith(only_tested)]
    )
    unlearned = [key for key in corpus.tasks if key not in learned]
    new = [key for key in unlearned if task is None or key in (task, task_key(task))]
    if len(new) != 1:
        listed = ", ".join(repr(titles[key]) for key in unlearned)
        remedy = f"Give `task=` one of {listed}." if unlearned else "Give the new one its own name."
        raise InputError(
            f"An update learns one new task, and {corpus.source} has {len(unlearned)} besides the "
            f"detector's {saved.shown(saved.node.ordering)}. {remedy}"
        )

    still_tested, remarks = _old_test_rows(saved, table)
    unseen = tuple(key for key in corpus.unseen_tasks if key not in learned)
    table = table[table["task"].isin([*new, *unseen]) | still_tested].reset_index(drop=True)
    headers, faults = survey_audio(table)
    raise_problems(f"{corpus.source} cannot be used:", faults)
    of_learned = headers[~headers["task_title"].isin([titles[key] for key in unseen])]
    refuse_shortcuts(of_learned, heard, corpus.source)
    if heard.fit_channels:
        remarks += channel_remarks(headers["channels"], heard.microphones)
    remarks += shortcut_remarks(headers)
    remarks += heard.remarks
    fewest = min(saved.spec.about.get("fewest_channels", 1), of_learned["channels"].min())
    about = {"fewest_channels": int(fewest), "without_speech": []}
    corpus = dataclasses.replace(
        corpus,
        table=table,
        tasks=tuple(new),
        unseen_tasks=unseen,
        remarks=corpus.remarks + remarks,
        about=about,
    )
    return without_speechless(corpus, heard)


def _old_test_rows(saved: Saved, table: pd.DataFrame) -> tuple[pd.Series, tuple[str, ...]]:
    """Which rows can still test the learned tasks, and what the user must know of them."""
    learned = saved.sequence.ordering[saved.spec.starts_unheard :]
    listed = table[table["task"].isin(learned) & (table["split"] == "test")]
    present = listed[[Path(path).is_file() for path in listed["path"]]] if len(listed) else listed
    heard = read_heard(saved.folder)
    unchecked = [key for key in learned if not len(heard.of_tasks((key,)).task)]
    # Without sketches, only the run's own test set is known not to have been trained on.
    strangers = _untested_before(saved, present["id"][present["task"].isin(unchecked)])
    rows = present[~present["id"].isin(strangers)]
    rows = rows[rows.groupby("task")["label"].transform("nunique") == 2]
    testable = set(rows["task"].unique())
    lost = [saved.shown(key) for key in learned if key not in testable]
    gone = listed["task"].isin(testable).sum() - present["task"].isin(testable).sum()
    remarks = {
        f"Forgetting cannot be measured on {', '.join(lost)}: the manifest has no test "
        "recordings of both classes for them.": lost,
        f"{gone:,} test recordings of earlier tasks are gone. Their EERs are of the rest.": gone,
        f"{len(strangers):,} test recordings of earlier tasks, such as "
        f"{min(strangers, default='')!r}, are left out. They are not in the earlier run's "
        f"{UTTERANCES_FILE}, so it may have trained on them.": strangers,
        f"The earlier run has no sketches of task {', '.join(map(saved.shown, unchecked))}, so "
        "copies of its recordings cannot be found among the new ones.": unchecked,
    }
    kept = table.index.to_series().isin(rows.index)
    return kept, tuple(remark for remark, applies in remarks.items() if applies)


def _untested_before(saved: Saved, ids: pd.Series) -> list[str]:
    """Those that the run did not test on. Folders are ignored, as manifests start in several."""
    if ids.empty or not (saved.folder / UTTERANCES_FILE).exists():
        return list(ids)
    tested = read_written(saved.folder / UTTERANCES_FILE, ["id"])["id"]
    names = {name.rpartition("/")[2] for name in tested}
    return [name for name in ids if name.rpartition("/")[2] not in names]


def learn_task(saved: Saved, system: System, corpus: Corpus, folder: Path, show: Show) -> None:
    """Trains what the next step of `saved`'s sequence would have been, into a run of it all."""
    sequence = saved.sequence._replace(ordering=(*saved.sequence.ordering, *corpus.tasks))
    notes, methods = _check(saved, sequence, folder), [saved.method]
    setup = Setup(corpus, system, saved.spec)
    check_trainable(setup)
    spec = asking_for(_described(saved, setup), methods, [sequence.ordering], sequence.seed + 1)
    # Without parents, so that the sweep asks nothing of the earlier tasks' data.
    nodes = dict.fromkeys([*sequence.borrowed()[-1:], sequence.nodes()[-1]])
    earlier = read_heard(saved.folder).of_tasks(saved.sequence.ordering)
    planned = Plan(setup, methods, nodes, spec)
    with opened(planned, folder, show, earlier=earlier) as (problem, spec, store):
        for node in notes:
            _copy_note(node, RunPaths(saved.folder), RunPaths(folder))
        problem.source.hold(corpus.tasks, saved.method.strategy.inputs)
        _carry_over(saved, problem, nodes, store, RunPaths(folder), spec.unseen_tasks)
        keeping = Keeping(all_notes=True)  # For the next update.
        sweep = Sweep(problem, methods, nodes, store, keeping=keeping)
        sweep.run(partial(show, "Training"))


def _check(saved: Saved, sequence: TaskSequence, folder: Path) -> list[Node]:
    """Refuses what cannot be updated, and lists the notes that the training needs."""
    if folder.resolve().is_relative_to(saved.folder.resolve()):
        raise InputError(f"{saved.folder} is kept as it is. Give `out=` a folder outside it.")
    if sequence.name in REFERENCES:
        raise InputError(
            f"{sequence.name} is a reference and learns only once. Give `method=` another."
        )
    if saved.spec.method_definitions[sequence.name].outdated:
        raise InputError(
            f"{saved.folder} holds {sequence.name} as an earlier cljax trained it, with faults "
            "that are now mended. It still scores. To go on learning, train it anew."
        )
    trained = saved.method.base if saved.method.fitted else saved.method
    if trained is None or not trained.strategy.takes_notes:
        return []
    notes = ancestry(Node(trained.key, sequence.ordering, sequence.seed))
    if lacking := [n.ordering for n in notes if not RunPaths(saved.folder).note(n).is_dir()]:
        raise InputError(
            f"{saved.folder} lacks what {trained.name} notes of its tasks after "
            f"{', '.join(lacking)}. Run the command that "
            "made it again with `keep_notes=True`, which trains nothing anew."
        )
    return notes


def _described(saved: Saved, setup: Setup) -> RunSpec:
    old, corpus, sequence = saved.spec, setup.corpus, saved.sequence
    learned = [task for task in sequence.ordering if task != START or not old.starts_unheard]
    origin = {"method": sequence.name, "ordering": saved.node.ordering, "seed": sequence.seed}
    return dataclasses.replace(
        old,
        benchmark=None,
        own_data=True,
        simulated=old.simulated or corpus.simulated,
        tasks=[*learned, *corpus.tasks],
        unseen_tasks=corpus.unseen_tasks,
        split_counts={
            task: {split: sizes for split, sizes in splits.items() if split != "test"}
            for task, splits in old.split_counts.items()
            if task in learned
        },
        task_titles={task: saved.shown(task) for task in learned} | corpus.task_titles,
        about={**old.about, **setup.system.about(), **corpus.about},
        data_fingerprint=None,
        updated_from=origin | {"data_fingerprint": old.data_fingerprint},
    )


def _copy_note(node: Node, old: RunPaths, new: RunPaths) -> None:
    if not new.note(node).is_dir():
        with writing_to(new.root), atomic(new.note(node)) as scratch:
            shutil.copytree(old.note(node), scratch)


def _carry_over(
    saved: Saved,
    problem: Problem,
    nodes: dict[Node, None],
    store: RunStore,
    paths: RunPaths,
    unseen: Sequence[str],
) -> None:
    """Stores the earlier trainings with their scores on the new run's test sets.

    They keep their dev scores, and their EERs on learned tasks that can be tested no longer.
    """
    methods, tested = by_key([saved.method]), problem.table.iloc[problem.rows("test")]
    source, learned = RunStore(saved.folder, tested), saved.sequence.ordering
    scorer = Sweep(problem, [saved.method], nodes, source)
    for node in (*saved.sequence.borrowed(), *saved.sequence.nodes()):
        test = scorer.score(methods[node.method], node, "test", tuple(tested["task"].unique()))
        if not store.finished(node):
            store.save_result(node, source.load_trained(node), test, None, [])
            store.flush()
        if (dev := RunPaths(saved.folder).result(node) / DEV_SCORES_FILE).exists():
            with writing_to(paths.root), atomic(paths.result(node) / DEV_SCORES_FILE) as scratch:
                shutil.copyfile(dev, scratch)
        old, new = (read_outcome(run, node) or {} for run in (RunPaths(saved.folder), paths))
        new |= {key: old[key] for key in ("dev_summary", "threshold") if key in old}
        new["eers"] = {k: v for k, v in old["eers"].items() if k in learned} | new["eers"]
        scores = tested.assign(score=bonafide_score(test.logits))
        figures = measure(scores, tested, node.prefix, old.get("threshold"), unseen)
        new["decisions"] = figures["decisions"]
        write_text(paths.result(node) / OUTCOME_FILE, json.dumps(new))
