"""Whatever shows a method that keeps audio says so, from `config.json` alone."""

import json

import pandas as pd
from made_up_runs import made_up_utterances, write_scored_run
from matplotlib.figure import Figure
from tiny_recordings import manifest, train, use_cheap_model, write_recordings

from cljax import load_run
from cljax.cli import main
from cljax.systems.base import BRIEF
from cljax.train.methods import parse_methods


def test_a_combination_keeps_audio_if_a_member_does():
    methods = parse_methods("naive,ewc,replay,ewc+derpp(buffer=8),joint", (), BRIEF, {})
    assert [x.describe().keeps_audio for x in methods] == [False, False, True, True, False]


def test_every_table_and_figure_names_them(tmp_path, monkeypatch, capsys):
    methods, titles = ["naive", "mine(buffer=1)", "mine(buffer=2)", "other"], []
    run = write_scored_run(tmp_path / "run", methods, made_up_utterances(["1", "2"]), ["1-2"], 1)
    config = json.loads((run / "config.json").read_text())
    for name in methods[1:]:
        config["method_definitions"][name]["keeps_audio"] = True
    (run / "config.json").write_text(json.dumps(config | {"simulated": False}))
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *_, **__: titles.append(self.get_suptitle())
    )
    monkeypatch.setattr("cljax.report.folder.to_html", lambda *_: "")
    main(["report", str(run), "--out", str(tmp_path / "out")])
    said = "mine and other keep audio"
    titles += [path.read_text() for path in (tmp_path / "out").glob("*.tex")]
    assert len(titles) > 20 and all(f"({said})" in " ".join(x.split()) for x in titles)
    assert f"Results, % ({said})" in capsys.readouterr().out
    assert set(pd.read_csv(tmp_path / "out/summary.csv")["caveat"]) == {said}


def test_a_run_stored_without_the_field_resumes_and_gains_it(tmp_path, monkeypatch):
    use_cheap_model(monkeypatch)
    listed = manifest(write_recordings(tmp_path, [1]), tmp_path / "all.csv")
    path = train(listed, tmp_path / "run", "replay(buffer=4)") / "config.json"
    config = json.loads(path.read_text())
    assert config["method_definitions"]["replay(buffer=4)"].pop("keeps_audio") is True
    path.write_text(json.dumps(config))
    run = load_run(train(listed, tmp_path / "run", "replay(buffer=4)"))
    assert run.spec.kept_audio == "replay keeps audio" and "keeps audio" in str(run.find())
