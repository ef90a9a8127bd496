import numpy as np
import pandas as pd
import pytest

from cljax.runs.measures import MAX_GROUPS, measure
from cljax.runs.results import read_written, to_csv

# The second room's scores all lie above the first's.
SCORES = pd.DataFrame(
    {
        "task": [*"aaaaaa", *"bbbb"],
        "label": [0, 0, 1, 1, 1, 1, 0, 0, 1, 1],
        "score": [2.0, 4.0, 0.0, 1.0, 5.0, 6.0, 12.0, 14.0, 10.0, 11.0],
    },
    index=range(30, 10, -2),
)
ATTACKS = ["", "", "easy", "easy", "hard", "hard", "-", "-", "easy", None]


def test_errors_are_counted_at_the_threshold_which_is_itself_accepted():
    rows = {task: rest for task, *rest in measure(SCORES, SCORES, ("a",), 4.0)["decisions"]}
    assert rows["a"] == pytest.approx([4, 0.5, 0.5, 0.5 + 1.9 * 0.5])
    assert rows["b"] == [4, 1, 0, 1]
    assert rows["pooled"][1:3] == pytest.approx([4 / 6, 1 / 4])
    assert measure(SCORES, SCORES, ("a",), None)["decisions"] == []


@pytest.mark.parametrize("column", ["attack", "generator"])
def test_each_group_meets_the_genuine_speech_of_its_own_learned_task(column):
    utterances = SCORES.assign(attack="", source="-").assign(**{column: ATTACKS})
    expected = [("a", "easy", 2, 0.0), ("a", "hard", 2, 1.0), ("b", "easy", 1, 0.0)]
    for prefix, count in ((("b", "a"), 3), (("a+b",), 3), (("a",), 2)):
        found = measure(SCORES, utterances, prefix, None)["breakdown"]
        assert sorted(found) == [("attack", *row) for row in expected[:count]]


def test_a_column_that_names_single_recordings_is_no_breakdown():
    many = pd.concat([SCORES] * MAX_GROUPS)
    assert not measure(many, many.assign(source=range(len(many))), ("a",), None)["breakdown"]


def test_routing_is_right_when_the_expert_of_the_tasks_step_leads():
    first = np.array([0, 1, 0.1, 0.2, 0.5, 0.9, 1, 1, 0.6, 0.4])
    routed = SCORES.assign(routing_0=first, routing_1=1 - first)
    found = measure(routed, routed, ("b", "a"), None)
    expected = [("a", 0, 2, 0.5), ("a", 1, 4, 2.5 / 4), ("b", 0, 2, 1.0), ("b", 1, 2, 0.5)]
    assert found["routing_accuracy"] == expected
    assert ("b", 1, 1, 0.5) in found["routing"]
    assert not measure(routed, routed, ("a",), None)["routing_accuracy"]


def test_formulas_are_guarded_in_headers_and_in_columns_with_gaps(tmp_path):
    names = ["=1+1", None, " @a", "NA", "007"]
    text = to_csv(pd.DataFrame({"group": names, "+x": -1.5, "mixed": [1, "-a", 2, 3, 4]}))
    assert text.splitlines()[:4] == ["group,'+x,mixed", "'=1+1,-1.5,1", ",-1.5,'-a", "' @a,-1.5,2"]
    (tmp_path / "t.csv").write_text(text)
    read = read_written(tmp_path / "t.csv", ["group"])["group"]
    assert read.fillna("").tolist() == [name or "" for name in names]
