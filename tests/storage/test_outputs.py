"""What a command writes replaces nothing of value, and tells nothing of its author's machine."""

import json
import shutil
import sys

import pytest

import mutan_jax
from mutan_jax import UserError
from mutan_jax.data.dataset import Dataset
from tests import toy

QUESTION = "What color is the wall?"


@pytest.fixture
def own(run, data, source, copy_of):
    """Copies of a run, its data set and its photos."""
    run, data, source = map(copy_of, (run, data, source))
    manifest = json.loads((data / "dataset.json").read_text())
    (data / "dataset.json").write_text(json.dumps(manifest | {"photos": str(source)}))
    return run, data, toy.photo(source, 101)


def test_no_command_writes_over_its_input_or_starts_on_what_it_cannot_write(own, mutan, tmp_path, monkeypatch):
    run, data, photo = own
    (tmp_path / "link.png").symlink_to(photo)
    (tmp_path / "plugin.py").write_text("pass")
    before = toy.contents(tmp_path)
    monkeypatch.setattr("mutan_jax.parallel.devices.map_batches", None)  # No work may start.
    commands = [
        ["predict", run, "--data", data, "--out"],
        ["report", run, "--data", data, "--out"],
        ["ask", run, photo, QUESTION, "--attention"],
        ["analyze", "ranks", run, "--data", data, "--out"],
        ["analyze", "attention", run, photo, QUESTION, "--out"],
    ]
    causes = {
        run / "run.json": "belongs to the run",
        run / "checkpoints/../vocabulary.json": "belongs to the run",
        data / "features/store.json": "belongs to the data set",
        photo: "is an input",
        tmp_path / "link.png": "is an input",
        tmp_path / "plugin.py": "is an input",
        tmp_path: "Is a directory",
        photo / "out.png": "Cannot write",
    }
    for command in commands:
        for out, cause in causes.items():
            assert cause in mutan(*command, out, "--plugin", tmp_path / "plugin.py", status=2).err
    for command in (["export", run], ["analyze", "truncate", run, "--rank", 1], ["import-run", run]):
        for out, cause in {run: "other files", photo: "Cannot write", data / "columns/x": "belongs to"}.items():
            assert cause in mutan(*command, "--out", out, status=2).err
    assert toy.contents(tmp_path) == before


def test_an_earlier_result_may_be_replaced_also_beside_the_photos_or_in_the_run(own, mutan):
    run, data, photo = own
    for out in [photo.parent / "ranks.png", run / "ranks.png"] * 2:
        mutan("analyze", "ranks", run, "--data", data, "--out", out)


def test_no_file_of_an_export_or_a_report_holds_a_local_path(data, source, tmp_path):
    (vectors := tmp_path / "glove.txt").write_text("wall 1 2\ncolor 2 1\n")
    runs = [tmp_path / "a/run", tmp_path / "b/run"]
    mutan_jax.train("tiny_vqa", data, runs[0], {"steps": 1, "text.vectors": vectors})
    mutan_jax.train("tiny_vqa", data, runs[1], {"steps": 1, "splits": "train+val"}, init_from=runs[0])
    mutan_jax.export(runs[0], tmp_path / "out/export")
    mutan_jax.report(*runs, out=tmp_path / "out/report.html")
    places = [tmp_path.parent, toy.REFERENCE.parents[1], sys.prefix, "site-packages"]
    for name, content in toy.contents(tmp_path / "out").items():
        assert [place for place in places if str(place).encode() in content] == [], name
    moved = shutil.move(tmp_path / "out/export", tmp_path / "elsewhere")
    first, second = (mutan_jax.load(each).ask(toy.photo(source, 101), QUESTION) for each in (runs[0], moved))
    assert first.probabilities == second.probabilities


def test_a_manifest_that_lacks_any_key_is_named_or_does_without(own):
    run, data, _ = own
    refused = 0
    for file in (run / "run.json", run / "vocabulary.json", data / "dataset.json", data / "features/store.json"):
        whole = json.loads(file.read_text())
        for key in whole:
            file.write_text(json.dumps({name: value for name, value in whole.items() if name != key}))
            try:
                mutan_jax.inspect(run, data)
            except UserError as error:
                assert str(file) in str(error)
                refused += 1
        file.write_text(json.dumps(whole))
    assert refused == 10 + 2 + 5 + 5
    (run / "photos.safetensors").unlink()
    with pytest.raises(UserError, match=r"photos\.safetensors.*Restore it"):
        mutan_jax.load(run)


def test_a_config_that_lacks_a_key_is_not_filled_in_with_a_default(own):
    file = own[0] / "run.json"
    manifest = json.loads(file.read_text())
    del manifest["config"]["model"]["fusion"]["activation"]
    file.write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"run\.json is damaged.*model\.fusion\.activation"):
        mutan_jax.load(own[0])


def test_preparing_again_with_another_metric_is_refused(tmp_path):
    (table := tmp_path / "table.csv").write_text('image,question,answer\na.jpg,What?,"b, a"\nb.jpg,What?,c')
    mutan_jax.prepare("table", table, tmp_path / "data", metric="set")
    for options in ({"metric": "exact"}, {}):
        with pytest.raises(UserError, match="scored by the metric set"):
            mutan_jax.prepare("table", table, tmp_path / "data", **options)
    assert Dataset(tmp_path / "data").metric == "set"
