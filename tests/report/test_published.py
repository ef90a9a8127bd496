"""The figures of Neri and Casciotti's paper, from their result files."""

import pandas as pd
import pytest

from cljax.report.merged import merge_runs
from cljax.report.sequences import collect_sequences
from cljax.report.statistics import compare_with_baseline, summarise
from cljax.report.tables import ae_by_end


@pytest.fixture(scope="module")
def published(shared_data):
    return pd.read_csv(shared_data / "published" / "sequences.csv")


def test_eer_matrices_give_the_published_ae_and_fm(shared_data, published):
    ours = collect_sequences(merge_runs([shared_data / "published" / "naive_seed0.csv"]))
    theirs = published.query("method == 'naive' and seed == 0").reset_index(drop=True)
    assert len(theirs) == 24
    pd.testing.assert_frame_equal(ours.metrics[theirs.columns], theirs, rtol=0, atol=2e-6)
    assert ours.metrics[["im", "fwt"]].isna().all(axis=None)
    for end, character in (("first", 0), ("last", -1)):
        means = [ae.mean() for ae in ae_by_end(ours, ours.by_method["naive"], end)]
        expected = theirs.groupby(theirs["ordering"].str[character])["ae"].mean()
        assert means == pytest.approx(list(expected), abs=2e-6)


def test_means_and_intervals_match_the_paper(shared_data, published):
    ours = summarise(published).set_index(["method", "metric"])
    theirs = pd.read_csv(shared_data / "published" / "summary.csv", index_col=[0, 1])
    assert len(ours) == 8
    pd.testing.assert_frame_equal(ours[["mean", "std"]], theirs.loc[ours.index], rtol=0, atol=2e-6)
    assert round(100 * ours["ci95"]["naive", "ae"], 2) == 1.15
    assert round(100 * ours["ci95"]["tsb", "ae"], 2) == 1.14


def test_p_values_match_the_paper(published):
    ours = compare_with_baseline(published)
    assert list(ours["method"]) == ["ewc", "ewc", "gpm", "gpm", "tsb", "tsb"]
    expected = [0.600, 1.06e-18, 0.852, 0.588, 0.0482, 0.188]
    assert list(ours["wilcoxon_p"]) == pytest.approx(expected, rel=0.01, abs=0)
    assert ours["wilcoxon_p_holm"][4] == pytest.approx(3 * 0.0482, rel=0.01)
