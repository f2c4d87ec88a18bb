import types

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mutan_jax.metrics.report import question_scores
from mutan_jax.tasks.vqa.validation import ScoreTable

TEXTS = st.sampled_from(
    ["two", "2", "Two.", "a dog", "dog", " dog", "t-shirt", "t shirt", "a, b", "B,a", "dont", "don't"]
)


@given(
    st.lists(TEXTS, min_size=1, unique=True),
    st.lists(st.lists(TEXTS, min_size=1, max_size=10), min_size=1, max_size=6),
    st.sampled_from([("vqa", "2021"), ("vqa", "2016"), ("exact", "2021"), ("set", "2021")]),
)
def test_the_table_gives_each_class_the_score_of_the_metric(classes, answers, metric):
    some = types.SimpleNamespace
    spec = some(vocabulary=some(answers=classes), config=some(answers=some(rules=metric[1])))
    table = ScoreTable(spec, some(dataset=some(metric=metric[0]), examples=pa.table({"answers": answers})))
    for index, answer in enumerate(classes):
        expected = question_scores([answer] * len(answers), answers, *metric)
        assert table.scores(np.full(len(answers), index)).tolist() == expected
