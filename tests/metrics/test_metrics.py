import itertools
import json

import pytest

from mutan_jax import UserError, score
from mutan_jax.data.sources.vqa import read_annotations
from mutan_jax.metrics import RULES, accuracy, vqa_score
from tests import toy


@toy.needs_shared
@pytest.mark.parametrize("rules", RULES)
def test_every_score_matches_the_official_scorer(rules):
    folder = toy.SHARED / "reference/scoring"
    expected = json.loads((folder / "expected.json").read_text())[rules]
    results = {entry["question_id"]: entry["answer"] for entry in json.loads((folder / "results.json").read_text())}
    scores = {
        str(question.question_id): round(100 * vqa_score(results[question.question_id], question.answers, rules), 2)
        for question in read_annotations(folder / "annotations.json")
    }
    assert len(scores) == 2962
    assert scores == expected["per_question"]
    report = score(folder / "results.json", folder / "annotations.json", rules)
    assert round(report["accuracy"], 2) == expected["overall"]
    for key in ("per_answer_type", "per_question_type"):
        assert report[key] == pytest.approx(expected[key], abs=0.0051)


@pytest.mark.parametrize("matches", range(11))
def test_the_score_is_the_mean_over_leaving_one_person_out(matches):
    answers = ["cat"] * matches + ["dog"] * (10 - matches)
    expected = sum(min(1, nine.count("cat") / 3) for nine in itertools.combinations(answers, 9)) / 10
    assert vqa_score("cat", answers) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "answers", "in_2021", "in_2016"),
    [
        ("Yes", ["yes"] * 10, 0, 1),
        ("Yes", ["yes"] * 9 + ["no"], 1, 1),
        ("two", ["two"] * 10, 1, 0),
        ("2", ["two"] * 9 + ["3"], 1, 0),
        ("the t-shirt.", ["t shirt"] * 9 + ["top"], 1, 1),
        ("1,000", ["1000"] * 9 + ["many"], 1, 1),
        ("25", ["2.5"] * 9 + ["3"], 0, 0),
        ("dont\tknow\n", ["don't know"] * 9 + ["no"], 1, 1),
    ],
)
def test_the_two_rule_sets_normalise_as_stated(prediction, answers, in_2021, in_2016):
    assert [vqa_score(prediction, answers, rules) for rules in ("2021", "2016")] == [in_2021, in_2016]


def test_lists_compare_as_sets_and_single_answers_are_reported_too():
    report = accuracy(
        ["lamp,book", "book", "wall", "door"], [["book, lamp"], ["book, lamp"], ["wall"], ["door"]], "set"
    )
    assert report == {"accuracy": 75, "count": 4, "one_answer": {"accuracy": 100, "count": 2}}


def test_exact_match_gives_full_credit_for_the_only_answer():
    assert accuracy(["Red", "b, a"], [["red"], ["a, b"]], "exact") == {"accuracy": 50, "count": 2}


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([0], "no answer to question 1 of"),
        ([0, 1, 2], "answers question 2, which"),
        ([0, "1", 1.0], "question 1 twice"),
        ([0, None], "entry 1"),
    ],
)
def test_results_must_cover_exactly_the_questions(tmp_path, ids, message):
    (tmp_path / "qa.txt").write_text("what is in the image1 ?\nbed\nwhat is in the image2 ?\nsofa\n")
    (tmp_path / "results.json").write_text(json.dumps([{"question_id": id_, "answer": "bed"} for id_ in ids]))
    with pytest.raises(UserError, match=message):
        score(tmp_path / "results.json", tmp_path / "qa.txt")
