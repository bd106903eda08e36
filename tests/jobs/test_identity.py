"""When an earlier result will do, and the reasons that are given when it will not."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from stainplex.jobs.identity import PROBE_TOLERANCE, Identity, Origin, SampleOrigin
from stainplex.jobs.records import read_identity

A, B = ("A", "train", "file a", "values a"), ("B", "train", "file b", "values b")
STEPS = {"steps": 100}


def fit(*samples, may_grow=False):
    """Each sample is a name, a role, its file's content and any values that the fit read."""
    origins = [
        SampleOrigin(name, "P", role, "row", [Path(file)]) for name, role, file, _ in samples
    ]
    contents = {name: values for name, _, _, values in samples if values}
    return Origin(STEPS, [], {}, origins, [], may_grow).identity(contents, hash_of=str)


@pytest.mark.parametrize(
    ("now", "changes"),
    [
        (("A", "train", "edited", "values a"), []),
        (("A", "train", "file a", "read differently"), []),
        (("A", "train", "file a", None), []),
        (("Z", "train", "file a", "values a"), []),
        (("A", "train", "edited", "other values"), ["A changed"]),
        (("A", "train", "edited", None), ["A changed"]),
        (("A", "validation", "file a", "values a"), ["A changed"]),
        (("Z", "train", "edited", "other values"), ["Z joined", "A left"]),
    ],
)
def test_a_sample_in_the_same_role_is_known_by_either_digest(now, changes):
    assert fit(now, B).changes_since(fit(A, B)) == changes


def test_a_kept_result_outlasts_an_upgrade_and_an_edit_in_turn():
    upgraded = fit(("A", "train", "file a", "read differently")).inherited_from(fit(A))
    edited = fit(("Z", "train", "edited", "read differently"))
    assert edited.changes_since(fit(A))
    assert edited.changes_since(upgraded) == []
    [sample] = edited.inherited_from(upgraded).samples
    assert (sample.sample, sample.content, sample.is_outdated) == ("Z", "values a", True)


def test_a_sample_that_taught_nothing_comes_and_goes_until_it_teaches():
    rejected = ("R", "train", "file r", None)
    assert fit(A, rejected).changes_since(fit(A)) == fit(A).changes_since(fit(A, rejected)) == []
    placed_by_hand = ("R", "train", "file r and landmarks", "values r")
    assert fit(A, placed_by_hand).changes_since(fit(A, rejected)) == ["R changed"]


def test_duplicates_count_once_each():
    twin = ("A2", *A[1:])
    assert fit(A, twin).changes_since(fit(twin, A)) == []
    assert fit(A, twin).changes_since(fit(A)) == ["A2 joined"]
    assert fit(A).changes_since(fit(A, twin)) == ["A2 left"]
    assert fit(A, twin).changes_since(fit(A, B)) == ["A2 joined", "B left"]


def test_a_result_that_may_grow_allows_new_samples_and_nothing_else():
    grown = fit(A, B, may_grow=True)
    assert grown.changes_since(fit(A)) == []
    assert [own.sample for own in grown.inherited_from(fit(A)).samples] == ["A"]
    assert fit(A, may_grow=True).changes_since(grown) == ["B left"]
    assert fit(A, ("B", "train", "x", "y"), may_grow=True).changes_since(grown) == ["B changed"]


@pytest.mark.parametrize(
    ("old", "now", "changes"),
    [
        (Identity(STEPS, ["steps"]), Identity({"steps": 500}, ["steps"]), []),
        (Identity(STEPS, ["steps"]), Identity(STEPS), []),
        (Identity(STEPS), Identity(STEPS, ["steps"]), []),
        (Identity({}), Identity(STEPS, ["steps"]), []),
        (Identity({}), Identity(STEPS), ["steps changed from unset to 100"]),
        (Identity(STEPS, ["steps"]), Identity({"steps": 5}), ["steps changed from 100 to 5"]),
        (Identity(STEPS), Identity({"steps": 5}, ["steps"]), ["steps changed from 100 to 5"]),
    ],
    ids=["new default", "spelt out", "left out", "new key", "new key set", "set", "removed"],
)
def test_a_key_that_stays_unset_may_have_another_default(old, now, changes):
    assert now.changes_since(old) == changes


def test_a_kept_result_remembers_the_default_that_made_it():
    kept = Identity({"steps": 500}, ["steps"]).inherited_from(Identity(STEPS, ["steps"]))
    assert Identity(STEPS).changes_since(kept) == []
    assert Identity({"steps": 500}).changes_since(kept) == ["steps changed from 100 to 500"]


def test_a_file_counts_by_its_content(tmp_path):
    def identity(name, content):
        (tmp_path / name).write_text(content)
        return Origin({}, [], {"finetune": tmp_path / name}, [], []).identity()

    assert identity("moved", "weights").changes_since(identity("first", "weights")) == []
    [change] = identity("first", "others").changes_since(identity("first", "weights"))
    assert change.startswith("finetune changed")


@pytest.mark.parametrize(
    ("shift", "changes"),
    [(PROBE_TOLERANCE, []), (-PROBE_TOLERANCE - 1, ["this release reads the file differently"])],
)
def test_the_probe_allows_for_another_decoder_and_no_more(shift, changes):
    old = Identity({"slide": "hash"}, probe=[200, 100, 160])
    now = replace(old, probe=[200, 100 + shift, 160])
    assert (now.changes_since(old), now.key) == (changes, old.key)
    assert now.changes_since(replace(old, probe=[])) == []  # as for a slide that 0.3.0 stained


def test_an_identity_is_the_same_when_read_back_from_its_record():
    identity = replace(fit(A, B), settings={"box_um": (0, 0, 5, 5)})
    assert read_identity(json.loads(json.dumps(asdict(identity)))) == identity


# So few kinds of tissue that most studies have duplicates.
TISSUES = st.tuples(st.sampled_from(["train", "validation"]), st.integers(0, 3))


def fit_of(tissues, names, file="file", values="values"):
    rows = zip(names, tissues, strict=True)
    return fit(*((f"S{name}", role, f"{file} {n}", f"{values} {n}") for name, (role, n) in rows))


@seed(0)
@settings(database=None, deadline=None)
@given(st.lists(TISSUES, min_size=1, max_size=8), st.data())
def test_names_and_order_never_matter_and_any_changed_content_does(tissues, data):
    old = fit_of(tissues, range(len(tissues)))
    tissues = list(data.draw(st.permutations(tissues)))
    names = data.draw(st.permutations(range(2 * len(tissues))))[: len(tissues)]
    harmless = data.draw(st.sampled_from([{}, {"file": "edited"}, {"values": "upgraded"}]))
    now = fit_of(tissues, names, **harmless)
    assert now.changes_since(old) == []
    assert old.changes_since(now.inherited_from(old)) == []
    tissues[0] = data.draw(TISSUES.filter(lambda other: other != tissues[0]))
    assert fit_of(tissues, names, **harmless).changes_since(old)
