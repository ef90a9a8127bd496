import json
import tarfile

import pytest

from cljax.cli.metrics import Options, run
from cljax.errors import InputError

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
        (SCORE_FILE, None, "--key"),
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
