"""Thresholds for a false-accept rate, checked by scoring the dev recordings again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_recordings import manifest, train, use_cheap_model, write_recordings

from cljax import Detector, load_run
from cljax.cli import main
from cljax.metrics.threshold import false_accept_threshold, spoofs_needed
from cljax.runs.spec import RunSpec

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "run-format-1"
SCORES = st.lists(st.sampled_from([-2, 0, 1, 1 + 2**-23, 1 + 2**-22, 7]), min_size=1, max_size=12)


@given(SCORES, SCORES, st.floats(0.01, 0.99))
def test_no_threshold_within_the_rate_rejects_less(genuine, spoofs, rate):
    genuine, spoofs = np.float32(genuine), np.float32(spoofs)
    labels = np.repeat([0, 1], [len(genuine), len(spoofs)])
    found = false_accept_threshold(np.append(genuine, spoofs), labels, rate)
    allowed = [x for x in [*genuine, np.inf] if np.mean(spoofs >= x) <= rate]
    for precision in (np.float32, np.float64):
        assert np.mean(spoofs.astype(precision) >= found) <= rate + 1e-9
        assert np.sum(genuine.astype(precision) < found) <= np.sum(genuine < min(allowed))


def test_a_rate_that_is_a_whole_number_of_spoofs_accepts_that_many():
    labels = np.repeat([0, 1], [1, 100])
    assert false_accept_threshold([200, *range(100)], labels, 0.29) == 70.5
    assert [spoofs_needed(rate) for rate in (0.01, 1 / 49, 0.3)] == [100, 49, 4]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A run of two tasks, each with four dev spoofs."""
    folder = tmp_path_factory.mktemp("rate")
    rows = write_recordings(folder, (1, 2))
    for task, own in rows.groupby("task"):
        manifest(own, folder / f"{task}.csv")
        manifest(own[own.split == "dev"], folder / f"dev_{task}.csv")
    with pytest.MonkeyPatch.context() as patch:
        use_cheap_model(patch)
        own = RunSpec(own_data=True)
        train(manifest(rows, folder / "all.csv"), folder / "run", "naive", spec=own)
        yield folder


def scored(home, task, ordering, *options):
    out = home / "scores.csv"
    files = [str(home / "run"), str(home / f"dev_{task}.csv"), "--out", str(out)]
    main(["score", *files, "--ordering", ordering, *options])
    return pd.read_csv(out)


def spoof_scores(table):
    return np.sort(table.score[table.label.isin([1, "spoof"])])


def test_score_accepts_that_share_of_the_dev_spoofs(home, capsys):
    for rate in (0.25, 0.5):
        found = scored(home, 1, "1", "--false-accept-rate", str(rate))
        assert np.sum(found.decision[1::2] == "genuine") == 4 * rate
        assert f"accepts {rate:.2%} of the spoofs" in capsys.readouterr().err


def test_the_final_model_meets_the_rate_on_every_task_and_an_update_on_its_own(home):
    spoofs = [spoof_scores(scored(home, *x)) for x in ((1, "1-2"), (2, "1-2"))]
    threshold = load_run(home / "run").threshold("naive", "1-2", false_accept_rate=0.25)
    assert max(np.mean(each >= threshold) for each in spoofs) == 0.25
    new, exported = home / "updated", home / "exported"
    main(["update", str(home / "run"), str(home / "2.csv"), "--ordering", "1", "--out", str(new)])
    threshold = Detector.from_run(new, false_accept_rate=0.25).threshold
    assert np.mean(spoofs[1] >= threshold) == 0.25
    assert Detector.from_run(new).threshold != threshold
    main(["export", str(new), "--out", str(exported), "--false-accept-rate", "0.25"])
    about = json.loads((exported / "detector.json").read_text())
    assert (about["threshold"], about["false_accept_rate"]) == (threshold, 0.25)
    assert about["false_accept_tasks"] == ["2"]


def test_a_rate_that_cannot_be_met_is_refused(home, capsys):
    run, damaged = home / "run", shutil.copytree(home / "run", home / "damaged")
    (damaged / "trainings/naive/1-2/seed_0/dev_scores.csv").write_text("label,score\n0,1\n")
    for cause, (folder, *options) in {
        f"needs 100 dev spoofs, and task 1 of {run} has 4": (run, "0.01"),
        "--false-accept-rate 0.25 or more": (run, "0.2"),
        "between 0 and 1": (run, "5"),
        "not nan": (run, "nan"),
        "Give one": (run, "0.5", "--threshold", "0"),
        "an earlier cljax trained it": (FORMAT_1, "0.5"),
        "dev_scores.csv is damaged": (damaged, "0.5"),
        "holds no dev scores": (home / "all.csv", "0.5"),
    }.items():
        with pytest.raises(SystemExit, match="2"):
            main(["score", str(folder), str(home / "dev_1.csv"), "--false-accept-rate", *options])
        assert cause in capsys.readouterr().err
