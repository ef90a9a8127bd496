import json
import tarfile

import numpy as np
import pytest

from cljax.cli.metrics import Options, run
from cljax.data.scores import read_trials
from cljax.errors import InputError
from cljax.metrics.detection import eer

SCORES = {"a": 3.0, "b": 1.0, "c": 2.0, "d": 0.5, "e": 0.0, "f": -1.0}
LABELS = {name: "bonafide" if name in "ab" else "spoof" for name in "fdbace"}
SCORE_FILE = "".join(f"{name} {score}\n" for name, score in SCORES.items())
KEY_2019 = "".join(f"LA_1 {name} - - {label}\n" for name, label in LABELS.items())
KEY_5 = "".join(
    f"E_1 {name} M - 0 - - {label.replace('spoof', 'A26')} {label} -\n"
    for name, label in LABELS.items()
)
HEADED_KEY = "filename\tcm-label\n" + "".join(f"{n}\t{label}\n" for n, label in LABELS.items())


@pytest.fixture
def metrics_of(tmp_path, capsys):
    def metrics_of(scores, key=None, **options):
        (tmp_path / "scores.txt").write_text(scores)
        (tmp_path / "key.txt").write_text(key or "")
        run(Options(tmp_path / "scores.txt", key and tmp_path / "key.txt", json=True, **options))
        return json.loads(capsys.readouterr().out)

    return metrics_of


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        ("score,label\n" + "".join(f"{SCORES[n]},{LABELS[n]}\n" for n in SCORES), None),
        ("".join(f"{n} A01 {LABELS[n]} {SCORES[n]}\n" for n in SCORES), None),
        (SCORE_FILE, KEY_2019),
        (SCORE_FILE.replace(" ", ","), KEY_5),
        (SCORE_FILE.replace(".", ","), HEADED_KEY),
        ("filename\tcm-score\n" + SCORE_FILE.replace(" ", "\t"), HEADED_KEY),
    ],
)
def test_every_layout_gives_the_same_metrics(metrics_of, scores, key):
    values = metrics_of(scores, key)
    assert (values["eer"], values["min_dcf"], values["act_dcf"]) == (0.125, 0.25, 0.75)
    assert (values["genuine"], values["spoof"]) == (2, 4)


@pytest.mark.parametrize(
    ("scores", "key", "cause"),
    [
        (SCORE_FILE, None, "`key=`"),
        (SCORE_FILE.replace("f -1.0\n", ""), KEY_2019, "1 without a score, such as 'f'"),
        (SCORE_FILE + "a 3.0\n", KEY_2019, "line 7: id is 'a'"),
        (SCORE_FILE + "a 7.5\n", KEY_2019, "line 7: id is 'a'"),
        (SCORE_FILE.replace("0.5", "nan"), KEY_2019, "line 4: score is 'nan'"),
        ("a 0.5 0.1 spoof\nb 0.2 0.3 bonafide\n", None, "no 'score' or 'label' column"),
        ("score,label\n1,real\n2,real\n", None, "both genuine and spoofed"),
    ],
)
def test_faulty_score_files_are_refused(metrics_of, scores, key, cause):
    with pytest.raises(InputError, match=cause):
        metrics_of(scores, key)


def test_reversed_scores_get_a_hint(tmp_path, capsys):
    (tmp_path / "scores.csv").write_text("score,label\n0,real\n1,fake\n")
    run(Options(tmp_path / "scores.csv"))
    printed = capsys.readouterr()
    assert "100.000000%" in printed.out
    assert "--negate" in printed.err


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "asvspoof2019_la_eval_ocsoftmax.txt",
            {"negate": True},
            (2.177987, 0.051856, 0.079201, 0.503788),
        ),
        (
            "asvspoof5_eval_50k.tsv",
            {"label_column": "y_task", "genuine_label": 0},
            (15.164369, 0.367373, 1, 1.003258),
        ),
    ],
)
def test_real_score_files_give_the_reference_values(
    metrics_of, shared_data, name, options, expected
):
    with tarfile.open(shared_data / "scores.tar.gz") as archive:
        values = metrics_of(archive.extractfile(f"scores/{name}").read().decode(), **options)
    actual = (100 * values["eer"], values["min_dcf"], values["act_dcf"], values["cllr"])
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("case", "scores", "key", "options"),
    [
        ("asvspoof2021-phases", "scores.txt", "trial_metadata.txt", {}),
        ("asvspoof2021-phases", "scores_eval.txt", "trial_metadata.txt", {}),
        ("id-suffix", "scores.txt", "meta.csv", {}),
        ("extra-scored-trials", "scores.txt", "key.txt", {}),
        ("headerless-two-numbers", "scores.txt", "key.txt", {}),
        ("headerless-two-numbers", "scores.txt", "key.txt", {"score_column": "2"}),
        ("label-deepfake", "scores.csv", "key.txt", {}),
    ],
)
def test_the_cases_give_their_right_values(shared_data, case, scores, key, options):
    folder = shared_data.parent / "cases" / case
    trials = read_trials(folder / scores, folder / key, **options)
    assert np.floor(np.sort(trials.scores[trials.labels == 0])).tolist() == [2, 5, 6, 7]
    assert eer(trials.scores, trials.labels) == 0.25 and trials.labels.sum() == 4


def test_digits_need_their_meaning_except_in_cljaxs_own_files(metrics_of):
    genuine, spoofed = (1, 5, 6, 7), (-3, -2, -1, 0, 2, 3, 4, -5)
    text = "score,label\n" + "".join(f"{x},{int(x in genuine)}\n" for x in genuine + spoofed)
    with pytest.raises(InputError, match="`genuine_label=0`"):
        metrics_of(text)
    values = metrics_of(text, genuine_label=1)
    assert [values[x] for x in ("genuine", "spoof", "eer", "min_dcf")] == [4, 8, 0.25, 0.375]
    own = "id,task,label,score\na,1,0,2\nb,1,1,1\na,2,0,2.000001\nc,2,1,0\n"
    values = metrics_of(own)
    assert (values["genuine"], values["spoof"], values["eer"]) == (1, 2, 0)
    with pytest.raises(InputError, match="headed like cljax's own"):
        metrics_of(own, genuine_label=1)


@pytest.mark.parametrize(
    "line",
    [
        "LA_9 {0} alaw ita_tx {attack} {1} notrim {2}",
        "PA_9 {0} R3 M3 D4 r1 m1 s2 c2 {1} notrim {2}",
        "LA_9 {0} mp3m4a vcc2020 {attack} {1} notrim {2} {attack} - - - -",
    ],
)
def test_each_tracks_key_of_2021_gives_one_phase(metrics_of, line):
    trials = [(name, label, "eval") for name, label in LABELS.items()]
    trials += [("x", "bonafide", "progress"), ("y", "spoof", "progress"), ("z", "spoof", "hidden")]
    key = "\n".join(line.format(*x, attack=x[1].replace("spoof", "A07")) for x in trials)
    assert metrics_of(SCORE_FILE, key)["eer"] == 0.125
    assert metrics_of(SCORE_FILE + "x -9\ny 9\n", key)["eer"] == 0.125
    assert metrics_of(SCORE_FILE + "x -9\ny 9\n", key, phase="progress")["eer"] == 1
    with pytest.raises(InputError, match="one of eval, hidden, progress"):
        metrics_of(SCORE_FILE, key, phase="test")
    with pytest.raises(InputError, match="line 1: phase is 'evl'"):
        metrics_of(SCORE_FILE, key.replace("eval", "evl", 1))


@pytest.mark.parametrize("header", ["", "id label score\n"])
@pytest.mark.parametrize("again", ["a bonafide 3.0\n", "a bonafide -4\n", "{all}"])
def test_a_repeated_trial_never_counts_twice(metrics_of, header, again):
    lines = "".join(f"{name} {LABELS[name]} {SCORES[name]}\n" for name in SCORES)
    with pytest.raises(InputError, match=r"id is 'a'.*List each trial once"):
        metrics_of(header + lines + again.format(all=lines))


def test_own_scores_meet_a_key_by_path_and_what_is_left_out_is_said(tmp_path):
    (tmp_path / "scores.csv").write_text(
        "id,path,score,decision,windows\n7,/d/real/7.wav,2,genuine,1\n7,/d/fake/7.wav,1,spoof,1\n"
        "8,/d/fake/8.wav,,,0\n9,/d/fake/9.wav,5,genuine,1\n"
    )
    (tmp_path / "key.csv").write_text(
        "path,label\nfake/8.wav,fake\nfake/7.wav,fake\nreal/7.wav,real\n"
    )
    scores, labels, (extra, undecided), _ = read_trials(
        tmp_path / "scores.csv", tmp_path / "key.csv"
    )
    assert (scores.tolist(), labels.tolist()) == ([1, 2], [1, 0])
    assert extra.startswith("1 more trials") and "0 genuine and 1 spoofed" in undecided


def test_ids_in_other_folders_are_other_trials(metrics_of):
    with pytest.raises(InputError, match="2 without a score"):
        metrics_of("dev/a.wav 1\ndev/b.wav 0.5\n", "eval/a.wav real\neval/b.wav fake\n")


def test_the_tandem_case_gives_the_evaluation_packages_figures(shared_data, capsys):
    folder = shared_data.parent / "cases" / "tandem"
    run(
        Options(folder / "scores.txt", asv_scores=folder / "asv_scores.txt", by="attack", json=True)
    )
    values = json.loads(capsys.readouterr().out)
    costs = values["min_tdcf_2019"], values["min_tdcf_2021"]
    assert costs == pytest.approx((0.282506, 0.312435), abs=1e-6)
    assert {name: x["eer"] for name, x in values["groups"].items()} == {"A07": 0.12, "A08": 0.13}
    assert values["eer_low"] < values["eer"] == 0.12125 < values["eer_high"]


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("attack", {"A07": (2, 2, 0.5), "A08": (2, 2, 0)}),
        ("Codec", {"alaw": (1, 3, 0), "none": (1, 1, 0)}),
        ("3", {"alaw": (1, 3, 0), "none": (1, 1, 0)}),
    ],
)
@pytest.mark.parametrize("header", ["", "speaker id codec link attack label trim phase\n"])
def test_an_attack_meets_all_genuine_trials_and_a_codec_its_own(metrics_of, header, by, expected):
    cells = {"a": "none - -", "b": "alaw - -", "c": "none - A07", "d": "alaw - A07"}
    key = "".join(f"S {n} {cells.get(n, 'alaw - A08')} {LABELS[n]} notrim eval\n" for n in LABELS)
    groups = metrics_of(SCORE_FILE, header + key, by=by)["groups"]
    assert {name: (x["genuine"], x["spoof"], x["eer"]) for name, x in groups.items()} == expected
    with pytest.raises(InputError, match=r"no column 'room'.*codec"):
        metrics_of(SCORE_FILE, header + key, by="room")
