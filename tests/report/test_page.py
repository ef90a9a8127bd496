import base64
import html.parser
import re

import pandas as pd
import pytest
from made_up_runs import made_up_results, made_up_utterances, write_run, write_scored_run
from matplotlib.figure import Figure
from scipy import stats
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from cljax.cli import main
from cljax.errors import InputError
from cljax.report import figures, write_report

METHODS = ["_a$b_1$", "../<script>[red]"]
TITLES = {"x": r"=A1 $\bad{_$ <img src=x>", "y": '"&amp;--'}
ATTACK = "@<i>"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A run on own data whose every name is awkward: its folder, and its figures by file."""
    folder, drawn, savefig = tmp_path_factory.mktemp("own"), [], Figure.savefig
    utterances = made_up_utterances(list(TITLES)).replace("replay", ATTACK)
    config = {"own_data": True, "simulated": False, "benchmark": "rami", "task_titles": TITLES}
    write_scored_run(folder, METHODS, utterances, ["x-y"], versions={"jax": "0.0.7"}, **config)
    (folder / "diagnostics").mkdir()
    (folder / "diagnostics/<b> rank.csv").write_text("Layer,Rank,caveat\n'=conv,12.5,\n007,3,\n")

    def keep(figure, *args, **options):
        drawn.append(figure)
        savefig(figure, *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", keep)
        main(["report", str(folder), f"--out={folder}/out", f"--tensorboard={folder}/board"])
    stems = (
        "eer_matrices",
        "forgetting_curves",
        "det_curves",
        "score_histograms",
        "learning_curves",
    )
    return folder, dict(zip(stems, drawn[::2], strict=True))


def test_the_page_holds_its_figures_and_asks_for_nothing(own):
    folder, drawn = own
    tags = Page(folder / "out/report.html").tags
    assert not {"script", "link", "iframe", "i", "b"} & {tag for tag, _ in tags}
    assert all(found["href"].startswith("#") for _, found in tags if "href" in found)
    images = [
        found["src"].removeprefix("data:image/png;base64,") for _, found in tags if "src" in found
    ]
    files = [(folder / f"out/{stem}.png").read_bytes() for stem in drawn]
    assert list(map(base64.b64decode, images)) == files


def test_names_stay_text_and_own_data_is_no_benchmark(own):
    out = own[0] / "out"
    texts = Page(out / "report.html").texts
    assert {*METHODS, *TITLES.values(), ATTACK, "jax 0.0.7"} <= set(texts)
    assert {"<b> rank", "=conv", "007", "12.5", "3.0"} <= set(texts)
    assert not re.search("remasc|rami|environment|simulated|caveat", " ".join(texts), re.IGNORECASE)
    assert f",'{ATTACK}," in (out / "eer_by_group.csv").read_text()
    assert r'"\&amp;-{}-' in (out / "final_eer.tex").read_text()
    titles = [panel.get_title() for panel in own[1]["score_histograms"].axes]
    assert ["".join(title.split()) for title in titles] == ["".join(x.split()) for x in METHODS]
    for figure in (figure for stem, figure in own[1].items() if stem.endswith("curves")):
        labels = figure.legends[0].get_texts()
        assert [label.get_text() for label in labels] == METHODS
        assert not any(label.get_parse_math() for label in labels)


def test_figures_suit_a_paper_and_need_no_colour(own):
    folder, drawn = own
    for stem in drawn:
        pdf = (folder / f"out/{stem}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    one, other = drawn["det_curves"].axes[0].lines[1:]
    assert one.get_marker() != other.get_marker() and one.get_linestyle() != other.get_linestyle()


def test_curves_show_the_runs_figures(own):
    folder, drawn = own
    accepts, rejects = stats.norm.cdf(drawn["det_curves"].axes[0].lines[1].get_data())
    results = pd.read_csv(folder / "results.csv").query("method == @METHODS[0] and step == 1")
    pooled = results.query("task == 'pooled'")["eer"].mean()
    assert accepts[abs(accepts - rejects).argmin()] == pytest.approx(pooled)
    history = pd.read_csv(folder / "history.csv").query("method == @METHODS[0]")
    line = pd.Series(drawn["learning_curves"].axes[0].lines[0].get_ydata()).dropna()
    assert list(line) == pytest.approx(
        list(100 * history.groupby(["prefix", "epoch"]).dev_eer.mean())
    )


def test_tensorboard_reads_each_training_once(own, monkeypatch):
    folder = own[0]
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_: {})
    write_report([folder], folder / "again", tensorboard=folder / "board")
    board = EventMultiplexer().AddRunsFromDirectory(str(folder / "board")).Reload()
    assert len(board.Runs()) == len(list(folder.rglob("*tfevents*"))) == 8
    (name,) = [run for run in board.Runs() if "script" in run and run.endswith("x-y/seed_1")]
    history = pd.read_csv(folder / "history.csv")
    rows = history.query("method == @METHODS[1] and prefix == 'x-y' and seed == 1")
    points = board.Scalars(name, "dev_eer")
    assert [point.step for point in points] == [0, 1, 2]
    assert [point.value for point in points] == pytest.approx(list(rows["dev_eer"]))


def test_simulated_data_is_announced_and_bare_results_have_no_curves(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "render", lambda _: {})
    write_run(tmp_path, made_up_results([f"m{n}" for n in range(17)], ("1", "2"), seeds=1))
    with pytest.raises(InputError, match="no training curves"):
        write_report([tmp_path], tmp_path / "out", tensorboard=tmp_path / "board")
    assert not (tmp_path / "out").exists()
    page = " ".join(Page(write_report([tmp_path], tmp_path / "out").folder / "report.html").texts)
    assert "The data are simulated." in page and "the first 16 of 17 methods" in page
