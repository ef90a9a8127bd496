import pytest
from hypothesis import given
from hypothesis import strategies as st

from cljax.data.task_names import orderings_in_keys, task_key
from cljax.errors import InputError
from cljax.runs.layout import folder_name
from cljax.train.plan import parse_orderings

WORDS = ["1", "01", "1.0", "Office", "office", "büro", "办公室", "a_b", "con"]
AWKWARD = ["a b", "a-b", "a+b", "a,b", "a/b", ".", "..", "pooled", "all", "NA", "random:2"]
AWKWARD += ["<b>x</b>", r"\input{x}", "=1+1", "x" * 300, "x" * 301]


def titles(*names):
    return {task_key(name): name for name in names}


def test_words_are_their_own_keys_and_other_names_get_distinct_ones():
    assert [task_key(name) for name in WORDS] == WORDS
    keys = [task_key(name) for name in AWKWARD]
    assert not set(keys) & set(AWKWARD)
    assert len(set(keys)) == len(keys)
    assert [task_key(key) for key in keys] == keys
    assert task_key("quiet room") == "quiet_room_ae7461"


@given(st.permutations(WORDS + AWKWARD))
def test_an_ordering_of_any_names_reaches_the_engine(names):
    known = titles(*names)
    for spelling in (names, list(known)):
        text = orderings_in_keys("-".join(spelling), known)
        assert parse_orderings(text, sorted(known)) == [tuple(known)]


def test_orderings_may_hold_commas_and_are_refused_when_ambiguous_or_unknown():
    a, b = known = titles("car, parked", "far-field")
    text = "far-field-car, parked, car, parked - far-field"
    assert orderings_in_keys(text, known) == f"{b}-{a},{a}-{b}"
    assert [orderings_in_keys(x, known) for x in ("", "ALL", "random:2")] == ["", "ALL", "random:2"]
    with pytest.raises(InputError, match="The tasks are 'car, parked'"):
        orderings_in_keys("far-field-far-field", known)
    with pytest.raises(InputError, match=r"ambiguous.*'a - b'"):
        orderings_in_keys("a-b", titles("a", "b", "a-b"))
    assert orderings_in_keys("a - b", titles("a", "b", "a-b")) == "a-b"


def test_folder_names_are_short_and_distinct_on_any_file_system():
    for usual in ("2-1-3", "1+2", "tsb+ewc(strength=1e-05,decay=0.5)"):
        assert folder_name(usual) == usual
    long = "-".join(f"task{number}" for number in range(200))
    names = [*WORDS, *AWKWARD, long, long + "-x", "办" * 100]
    folders = [folder_name(name) for name in names]
    assert len({folder.lower() for folder in folders}) == len(names)
    assert all(len(folder) <= 255 and folder.isascii() and "/" not in folder for folder in folders)
    assert not {".", "..", "con"} & set(folders)
