import itertools
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from downslope.data.encoding import Encoder, text
from downslope.data.encoding.matrices import as_indicators, joined, take_rows
from downslope.data.encoding.text import Vocabulary
from downslope.data.tables import identifier_columns
from downslope.storage import from_tree, to_tree


def dense(rows):
    shape = len(rows.indptr) - 1, rows.width
    return sparse.csr_array((rows.values, rows.indices, rows.indptr), shape).toarray()


def terms(sentence):
    words = sentence.split()
    padded = [f" {word} " for word in words]
    pairs = [f" {a} {b} " for a, b in itertools.pairwise(words)]
    grams = [w[i : i + n] for w in padded for n in (3, 4) for i in range(len(w) - n + 1)]
    return padded + pairs + grams


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.text("abé ", min_size=1, max_size=20), min_size=4, max_size=12, unique=True))
def test_weights_agree_with_scikit_learn(texts):
    texts = [f"ab {sentence}" for sentence in texts] + ["c"]
    reference = TfidfVectorizer(
        analyzer=terms, binary=True, smooth_idf=False, min_df=2, max_df=len(texts) - 1
    )
    expected, found = (
        reference.fit_transform(texts).toarray(),
        dense(Vocabulary.learn(texts).encode(texts)),
    )
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-5)


def test_a_text_is_encoded_alike_in_any_company_case_or_width(monkeypatch):
    texts = ["Big deal!", "big cat", "", "東京タワー", "東京駅", "서울 시청", "서울역!", "\ud800"]
    vocabulary = Vocabulary.learn(texts)
    together = dense(vocabulary.encode(texts))
    assert [bool(row.any()) for row in together] == [bool(t.strip("\ud800")) for t in texts]
    np.testing.assert_array_equal(dense(vocabulary.encode(["ＢＩＧ  DEAL !"]))[0], together[0])
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 1)
    np.testing.assert_array_equal(dense(vocabulary.encode(texts)), together)
    saved = from_tree(Vocabulary, to_tree(vocabulary))
    np.testing.assert_array_equal(dense(saved.encode(texts)), together)


def test_codes_share_their_prefixes_even_without_leading_zeros():
    vocabulary = Vocabulary.learn(["02134", "02139", "21340", "21399", "60601"])
    new, bare, other = dense(vocabulary.encode(["02140", "2140", "21400"]))
    assert (new.sum(), other.sum(), new @ other) == (3, 2, 0)
    np.testing.assert_array_equal(new, bare)


def test_only_the_start_of_a_long_text_is_read():
    vocabulary = Vocabulary.learn(["red fox", "red hen", "owl"])
    assert not dense(vocabulary.encode(["x" * text.MAX_CHARACTERS + " red"])).any()


def test_words_and_postcodes_are_no_identifiers_but_keys_are():
    rng = np.random.default_rng(0)

    def spelled(letters, size):
        return ["".join(rng.choice(list(letters), size)) for _ in range(60)]

    frame = pd.DataFrame(
        {
            "review": [f"Bought {n} of these and liked them" for n in range(60)],
            "이름": spelled("김이박최민서지수현우영준하은", 4),
            "postcode": [f"SW{n} {n % 9}AA" for n in range(60)],
            "ticket": [f"T-{n:05}" for n in range(60)],
            "token": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(60)],
            "video": spelled("abcdefghijklmABCDEFGHIJKLM0123", 16),
            "user_id": spelled("abcdefgh", 8),
        }
    )
    assert identifier_columns(frame) == ["ticket", "token", "video", "user_id"]


def test_common_categories_get_no_terms():
    frame = pd.DataFrame({"c": [f"shop number {n % 40}" for n in range(2000)]})
    assert Encoder.fit(frame).indicator_width == 40


@pytest.mark.parametrize("seed", range(3))
def test_sparse_rows_are_joined_and_taken_as_by_scipy(seed):
    rng = np.random.default_rng(seed)
    parts = [sparse.random_array((9, width), density=0.3, rng=rng) for width in (1, 5, 3)]
    rows = rng.integers(9, size=12)
    found = take_rows(joined([as_indicators(part).indicators for part in parts]), rows)
    np.testing.assert_allclose(dense(found), sparse.hstack(parts).toarray()[rows], rtol=1e-6)
