import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cljax.errors import InputError
from cljax.strategies.base import BACKBONE, BEAMFORMER
from cljax.strategies.ewc import EWC
from cljax.train.methods import parse_methods
from cljax.train.plan import (
    Definition,
    parse_orderings,
    prefix_tree,
    sequences,
    share_out,
    whole_trees,
)
from cljax.train.schedule import Schedule

ALL = parse_orderings("all", "1234")


def methods(text, parts=(BEAMFORMER,), **defaults):
    return parse_methods(text, parts, Schedule(), defaults)


def tree(text, seeds=1):
    each = [sequences(m.name, m.describe(), ALL, seeds) for m in methods(text)]
    return prefix_tree(itertools.chain(*each))


def test_prefixes_first_tasks_and_references_are_trained_once():
    assert len(tree("gpm")) == len(tree("gpm,single")) == 64
    assert len(tree("joint")) == 11
    assert [c.ordering for c in sequences("joint", Definition("naive", "naive"), ALL[:1], 1)] == [
        ("1+2+3+4",)
    ]
    assert len(tree("naive,ewc,gpm,tsb,tsb+ewc,single,joint", seeds=5)) == 5 * (4 + 5 * 60 + 11)


@given(st.integers(1, 9))
def test_hosts_share_evenly_and_need_each_other_only_for_first_tasks(hosts):
    parents = tree("naive,gpm", seeds=3)
    host_of = share_out(list(parents), lambda node: 1, hosts)
    assert all(host_of[n] == host_of[parent] for n, parent in parents.items() if len(n.prefix) > 2)
    loads = [list(host_of.values()).count(host) for host in range(hosts)]
    assert max(loads) - min(loads) <= 6
    calls = {(host, node.method, len(node.prefix), node.tasks) for node, host in host_of.items()}
    # A run of branches with one method and second task makes 7 calls. There are 8 such runs and 4
    # first tasks, and each border between hosts cuts one of each.
    assert len(calls) <= 8 * 7 + 4 + (7 + 1) * (hosts - 1)


def test_spelling_does_not_change_a_methods_name():
    found = methods("EWC( strength=1e2, decay=.5 ), ewc(decay=0.50,strength=100.0),")
    assert [(m.name, m.strategy) for m in found] == [
        ("ewc(decay=0.5,strength=100)", EWC(strength=100, decay=0.5))
    ]


def test_a_grid_spans_method_and_training_settings():
    found = methods("tsb+ewc(strength=1e+16|2,learning_rate=1e-3|1e-5)", ewc={"decay": 1.0})
    assert len(found) == 4 and [methods(m.name, ewc={"decay": 1.0})[0] for m in found] == found
    assert found[1].name == "tsb+ewc(learning_rate=1e-05,strength=1e16)"
    assert found[1].first.key == "naive(learning_rate=1e-05)"
    assert found[1].first.schedule.learning_rate == found[1].schedule.learning_rate == 1e-5
    assert found[1].strategy.members[1] == EWC(strength=1e16, decay=1.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no method"),
        ("gmp", "Did you mean gpm"),
        ("ewc(lambda=1)", "not one of its settings.*strength"),
        ("ewc(strength=nan)", "must be a number"),
        ("ewc(strength=1,strength=2)", "twice"),
        ("gpm(project=left)", "step or gradient"),
        ("ewc(strength=1", "Cannot read"),
        ("rfprompt(orthogonality_weight=1)", "not one of its settings.*orth_weight"),
        ("rfprompt(temperature=0)", "above 0"),
        ("ewc(decay=90)", "at most 1"),
        ("owm(projector=running)", "project=gradient"),
        ("ewc+ewc", "adds nothing"),
        ("joint+ewc", "adds nothing"),
        ("tsb", "tsb needs .*beamformer"),
    ],
)
def test_bad_methods_are_explained(text, message):
    with pytest.raises(InputError, match=message):
        methods(text, [BACKBONE])


@pytest.mark.parametrize(
    ("text", "tasks", "message"),
    [
        ("1-1-2", "12", "repeats"),
        ("1-5", "12", "not there"),
        ("1-2,1-3", "123", "different tasks"),
        ("all", "12345678", "over 5040"),
    ],
)
def test_bad_orderings_are_explained(text, tasks, message):
    with pytest.raises(InputError, match=message):
        parse_orderings(text, tasks)


def test_sampled_orderings_are_distinct_and_a_larger_sample_extends_a_smaller():
    tasks = [str(task) for task in range(12)]
    few, more = (parse_orderings(f"random:{count}", tasks) for count in (5, 50))
    assert more[:5] == few and len(set(more)) == 50
    assert all(sorted(ordering) == sorted(tasks) for ordering in more)
    assert len({ordering[0] for ordering in more}) > 8
    assert set(parse_orderings("random:6", tasks[:3])) == set(parse_orderings("all", tasks[:3]))
    with pytest.raises(InputError, match="from 1 to 6"):
        parse_orderings("random:7", tasks[:3])


def test_hosts_fit_whole_trees_and_each_node_once():
    nodes = list(prefix_tree(sequences("routed", Definition("routed", "routed"), ALL, 2)))
    shares = [whole_trees(nodes, host, 3) for host in range(3)]
    assert sorted(node for share in shares for node in share) == sorted(nodes)
    for share in shares:
        assert all(node._replace(prefix=node.prefix[:1]) in share for node in share)
