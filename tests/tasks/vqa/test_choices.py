"""Multiple choice is learnt and scored among each question's own choices."""

import jax
import numpy as np
import pytest
import scipy.special

import mutan_jax
from tests import toy
from tests.data.tables import as_csv

SIGLIP = str(toy.TOWERS / "siglip")
QUESTION = "What color is the wall?"


@pytest.fixture(scope="module")
def multiple_choice(tmp_path_factory, source):
    """The choices never include one of the colours. In `val`, one is new."""
    folder, rows = tmp_path_factory.mktemp("choices"), [["image", "question", "A", "B", "C", "label", "split"]]
    for split, subset, ids, other in (
        ("train", "train2014", range(24), "yes"),
        ("val", "val2014", range(100, 107), "no"),
    ):
        for n in ids:
            choices = np.roll([toy.color_of(n), toy.color_of(n + 1 + n % 2), other], n % 3 + n // 3).tolist()
            label = "ABC"[choices.index(toy.color_of(n))]
            rows.append([toy.photo(source, n, subset), QUESTION, *choices, label, split])
    (folder / "table.csv").write_text(as_csv(rows))
    dataset = mutan_jax.prepare("table", folder / "table.csv", folder / "data")
    mutan_jax.extract(dataset.folder, backbone=SIGLIP)
    return dataset


def test_the_loss_is_the_cross_entropy_among_the_choices(multiple_choice):
    task = mutan_jax.make_task("tiny_vqa", multiple_choice.folder, {"model.encoder.kind": "bag"})
    variables, batch = task.init(jax.random.key(0)), task.batch(0)
    logits = jax.jit(task.model.apply)(variables, batch["tokens"], batch["features"]).logits
    assert sorted(task.vocabulary.answers) == ["blue", "green", "red", "yes"]
    own, right = (np.take_along_axis(logits, batch[name], axis=1) for name in ("choices", "labels"))
    expected = scipy.special.logsumexp(own, axis=1) - right[:, 0]
    np.testing.assert_allclose(jax.jit(task.loss)(variables, batch, None)["loss"], expected, atol=1e-5)


@pytest.mark.parametrize("embedded", [False, True])
def test_the_answer_is_the_likeliest_choice(embedded, multiple_choice, tmp_path):
    encoder = {"kind": "pretrained", "name": SIGLIP} if embedded else {"kind": "bag"}
    changes = {"model.encoder": encoder, "answers.embedded": embedded, "model.glimpses": 0, "steps": 1}
    changes |= {"optimizer.learning_rate": 1e-9}  # Its picks are then as good as drawn.
    mutan_jax.train("tiny_vqa", multiple_choice.folder, tmp_path, changes)
    run, expected = mutan_jax.load(tmp_path), []
    for row in multiple_choice.split("val").to_pylist():
        photo = multiple_choice.photos / row["image"]
        if embedded:
            expected.append(run.ask(photo, QUESTION, choices=row["choices"]).answer)
        else:
            logits = dict(zip(run.vocabulary.answers, run.ask(photo, QUESTION).logits, strict=True))
            expected.append(max(row["choices"], key=(logits | {"no": np.mean(list(logits.values()))}).get))
    assert [each["answer"] for each in run.predict(split="val")] == expected
    right = np.array(expected) == multiple_choice.split("val")["answer"].to_pylist()
    assert run.evaluate()["accuracy"] == pytest.approx(100 * right.mean())
    assert right.mean() < 1
