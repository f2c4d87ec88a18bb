import numpy as np
import pytest

import mutan_jax


@pytest.mark.parametrize(
    ("metric", "spellings", "classes", "accuracy"),
    [
        ("exact", ["Yes", "yes"], ["Yes", "no"], 60),
        ("set", ["a, b", "B,A"], ["B,A", "no"], 60),
        ("vqa", ["Yes", "yes"], ["no", "Yes", "yes"], 40),
    ],
)
def test_answers_that_count_as_equal_are_one_class(metric, spellings, classes, accuracy, tmp_path):
    """Nothing tells the questions apart, so the model gives the commonest answer."""
    answers = [spellings[0]] * 3 + [spellings[1]] * 3 + ["no"] * 4
    header = ",".join(["image,question,split", *(f"answer{n}" for n in range(4))])
    rows = [
        f"{split}{n}.jpg,Is there a kite?,{split}" + f',"{answer}"' * 4
        for split in ("train", "val")
        for n, answer in enumerate(answers)
    ]
    (tmp_path / "table.csv").write_text("\n".join([header, *rows]))
    data = mutan_jax.prepare("table", tmp_path / "table.csv", tmp_path / "data", metric=metric)
    np.savez(tmp_path / "features.npz", features=np.ones((20, 4)), names=data.images())
    mutan_jax.import_features(data.folder, tmp_path / "features.npz")
    mutan_jax.train("tiny_vqa", data.folder, tmp_path / "run", {"model.glimpses": 0, "steps": 50})
    run = mutan_jax.load(tmp_path / "run")
    assert (run.vocabulary.answers, run.evaluate()["accuracy"]) == (classes, accuracy)
    assert mutan_jax.inspect(tmp_path / "run")["data"]["splits"]["val"]["answer_coverage"] == 100
