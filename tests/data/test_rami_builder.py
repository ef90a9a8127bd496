import hashlib
import json
import math
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rami_pools import DATASETS, FOLDERS, SPLITS, read_rows, write_locked_pool, write_rows

from cljax.cli import protocols as command
from cljax.data import rami
from cljax.data.rami.manifests import PROTOCOL_FOLDERS
from cljax.data.sampling import apportion
from cljax.errors import InputError


@pytest.fixture(autouse=True)
def no_data_root(monkeypatch):
    monkeypatch.delenv("RFPROMPT_DATA_ROOT", raising=False)


def largest_remainders(total, weights):
    quotas = [Fraction(total * weight, sum(weights)) for weight in weights]
    counts = [math.floor(quota) for quota in quotas]
    while sum(counts) < total:
        owed = [quota - count for quota, count in zip(quotas, counts, strict=True)]
        counts[owed.index(max(owed))] += 1
    return counts


@given(st.integers(0, 5000), st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any))
def test_apportioning_matches_exact_fractions(total, weights):
    assert apportion(total, weights) == largest_remainders(total, weights)


def expected_tasks(number, split, source):
    """The task of each id, from the protocols' definitions."""
    tasks = {row["utt_id"]: task for task, rows in enumerate(source) for row in rows}
    for domain, dataset in enumerate(DATASETS if number <= 3 else ()):
        own = [[row for row in rows if row["dataset"] == dataset] for rows in source]
        reals = [row["utt_id"] for rows in own for row in rows if row["label"] == "0"]
        reals.sort(key=lambda n: hashlib.sha256(f"2026|{split}|{dataset}|{n}".encode()).hexdigest())
        fakes = [sum(row["label"] == "1" for row in rows) for rows in own]
        for task, count in enumerate(largest_remainders(len(reals), fakes)):
            tasks |= {reals.pop(0): task if number == 3 else domain for _ in range(count)}
    return tasks


@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_all_five_protocols_hold_the_pool_as_defined(tmp_path_factory, seed):
    pool = write_locked_pool(tmp_path_factory.mktemp("pool"), seed)
    out = tmp_path_factory.mktemp("out")
    audit = rami.build_protocols(pool, out)
    assert audit == json.loads((out / "audit.json").read_text())
    for (number, name), layout in zip(PROTOCOL_FOLDERS.items(), "abbab", strict=True):
        for split in SPLITS:
            sources = [pool / f"protocol_{layout}" / t / f"{split}.csv" for t in FOLDERS[layout]]
            tasks = expected_tasks(number, split, [read_rows(path) for path in sources])
            master = sorted(read_rows(out / "master" / f"{split}.csv"), key=lambda r: r["utt_id"])
            assert len(master) == len(tasks) == audit["utterances"][split]
            for task, source in enumerate(sources):
                key = f"{name}/{source.parent.name}/{source.name}"
                content = (out / key).read_bytes()
                assert audit["manifest_sha256"][key] == hashlib.sha256(content).hexdigest()
                if number > 3:
                    assert content == source.read_bytes()
                else:
                    task_id = {"task_id": f"{layout.upper()}{task}"}
                    rows = [row | task_id for row in master if tasks[row["utt_id"]] == task]
                    assert read_rows(out / key) == rows


def test_paths_from_the_manifest_lead_to_the_audio_from_elsewhere(tmp_path, capsys):
    pool = write_locked_pool(tmp_path / "pool", prefix="../../")
    out = tmp_path / "far" / "away"
    command.run(command.Options(out, pool))
    assert "used as given" in capsys.readouterr().out
    for number in (1, 5):
        paths = rami.read_protocol(rami.find_protocol(out, number)).table["path"]
        assert set(map(Path, paths)) == set((pool / "corpora").iterdir())
    assert (out / "master" / read_rows(out / "master" / "dev.csv")[0]["audio_path"]).is_file()
    with pytest.raises(InputError, match="already exists"):
        rami.build_protocols(pool, out)


@pytest.mark.parametrize(
    ("manifest", "change", "message"),
    [
        ("master", {"utt_id": "other"}, r"other \(master/dev.csv line 2\) is not in protocol_b"),
        ("master", {"label": 1}, "differ in label"),
        ("protocol_a/a0_asv19", {"audio_path": "x.wav"}, "differ in audio_path"),
        ("protocol_a/a0_asv19", {"dataset": "vctk"}, "line 2: vctk"),
    ],
)
def test_views_that_disagree_are_refused(tmp_path, manifest, change, message):
    pool = write_locked_pool(tmp_path / "pool")
    first, *rest = read_rows(pool / manifest / "dev.csv")
    write_rows(pool / manifest / "dev.csv", [first | change, *rest])
    with pytest.raises(InputError, match=message):
        rami.build_protocols(pool, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [pool]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atadd": Path()}, "--codecfake is missing"),
        ({"pool": Path(), "seed": 1}, "--seed is for drawing"),
        ({"pool": Path("absent")}, "master is missing"),
    ],
)
def test_command_needs_a_pool_or_four_corpora(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        command.run(command.Options(tmp_path / "out", **options))
