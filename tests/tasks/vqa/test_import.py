"""Other people's files: the authors' checkpoints, and skip-thoughts."""

import json
import os
import pickle
import pickletools
import re
import shutil
import zipfile

import jax
import numpy as np
import pytest
import yaml

import mutan_jax
from mutan_jax import UserError
from mutan_jax.tasks.vqa.authors.torch_file import read_state_dict
from tests import toy
from tests.models.test_reference_models import MODELS, assert_close, section
from tests.toy import REFERENCE

AUTHORS = REFERENCE / "authors"


@pytest.mark.parametrize("name", MODELS)
def test_an_imported_run_answers_with_the_authors_logits(name, mutan, tmp_path):
    mutan("import-run", AUTHORS / name, "--out", tmp_path)
    run, case = mutan_jax.load(tmp_path), np.load(AUTHORS / name / "case.npz")
    for row, question in enumerate(json.loads((AUTHORS / name / "questions.json").read_text())):
        reply = run.ask(np.moveaxis(case["features"][row], 0, -1), question)
        assert_close(reply.logits, case["logits"][row])
        if run.config.model.glimpses:
            assert_close(reply.attention.reshape(case["attention"][row].shape), case["attention"][row])
    assert reply.unknown_words == ["zebra"]
    assert "holds other files" in mutan("import-run", AUTHORS / name, "--out", tmp_path, status=2).err


def test_the_folders_are_taken_as_the_authors_code_writes_them(tmp_path, mutan):
    logs = shutil.copytree(AUTHORS / "mlb_noatt", tmp_path / "logs/vqa/mlb")
    options = yaml.safe_load((logs / "options.yaml").read_text())
    options["vqa"] |= {"dir": "data/vqa", "nans": 2000, "maxlength": 26, "minwcount": 0, "trainsplit": "train"}
    (logs / "options.yaml").write_text(yaml.dump(options | {"vgenome": None}))
    (logs / "args.yaml").write_text("path_opt: options/vqa/options.yaml\nsave_all_from: 9\n")
    (logs / "ckpt_model.pth.tar").rename(logs / "ckpt_epoch,10_model.pth.tar")
    (logs / "ckpt_epoch,9_model.pth.tar").touch()
    processed = tmp_path / "data/vqa/processed/nans,2000_maxlength,26_minwcount,0_nlp,mcb_pad,right_trainsplit,train"
    processed.mkdir(parents=True)
    for file in logs.glob("*.pickle"):
        file.rename(processed / file.name)
    assert "ckpt_epoch,10_model" in mutan("import-run", logs, "--out", tmp_path / "run").err


def replace(file, old, new):
    content = file.read_bytes()
    assert old in content
    file.write_bytes(content.replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("options.yaml", b"R: 4", b"R: 3", "no place for the weights fusion_classif.list_linear_h"),
        ("options.yaml", b"dim_mm: 11", b"dim_mm: 12", "Are they all from this training?"),
        ("options.yaml", b"nlp: mcb", b"nlp: nltk", "vqa.nlp is nltk"),
        ("options.yaml", b"dim_hq: 5", b"activation_hq: tanh\n    dim_hq: 5", "activation_hq is tanh"),
        ("options.yaml", b"nb_glimpses", b"glimpses", "'nb_glimpses' is missing"),
        ("wid_to_word.pickle", b"UNK", b"unk", "with UNK among them"),
        ("ckpt_model.pth.tar", b"\x80\x02\x8a\n", b"<html>", "not written by torch.save"),
    ],
)
def test_files_that_do_not_fit_are_refused_and_leave_no_run(file, old, new, message, copy_of, tmp_path):
    replace((source := copy_of(AUTHORS / "mutan_att")) / file, old, new)
    with pytest.raises(UserError, match=re.escape(message)):
        mutan_jax.import_run(source, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_checkpoint_that_is_cut_short_says_so(tmp_path):
    (tmp_path / "cut").write_bytes((AUTHORS / "mlb_att/ckpt_model.pth.tar").read_bytes()[:-9])
    with pytest.raises(UserError, match="cut short"):
        read_state_dict(tmp_path / "cut")


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("file", ["aid_to_ans.pickle", "ckpt_model.pth.tar", "options.yaml"])
def test_no_file_runs_its_code(file, copy_of, tmp_path):
    source, mark = copy_of(AUTHORS / "mlb_noatt"), tmp_path / "ran"
    if file.endswith("tar"):
        with zipfile.ZipFile(source / file, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(MakesAFolder(mark)))
    else:
        as_yaml = f"!!python/object/apply:os.mkdir ['{mark}']".encode()
        (source / file).write_bytes(as_yaml if file.endswith("yaml") else pickle.dumps(MakesAFolder(mark)))
    with pytest.raises(UserError, match="mkdir"):
        mutan_jax.import_run(source, tmp_path / "run")
    assert not mark.exists()


@pytest.mark.slow
@pytest.mark.parametrize("as_zip", [False, True])
def test_views_and_half_precision_are_read_as_pytorch_saved_them(as_zip, tmp_path):
    torch = pytest.importorskip("torch")
    state = torch.nn.DataParallel(torch.nn.Linear(3, 2)).state_dict()
    whole = torch.arange(24.0).reshape(4, 6)
    state |= {"view": whole[1:, ::2].T, "half": whole.half(), "parameter": torch.nn.Parameter(whole)}
    torch.save(state, tmp_path / "saved", _use_new_zipfile_serialization=as_zip)
    expected = {key.removeprefix("module."): tensor.detach().numpy() for key, tensor in state.items()}
    np.testing.assert_equal(read_state_dict(tmp_path / "saved"), expected)


def test_the_checkpoint_holds_the_weights_that_pytorch_had():
    expected = section(np.load(AUTHORS / "mlb_att/case.npz"), "param/")
    np.testing.assert_equal(read_state_dict(AUTHORS / "mlb_att/ckpt_model.pth.tar"), expected)


def as_python_2_would_pickle(value):
    """Its bytes were strings, which a reader can take for text."""
    content = bytearray(pickle.dumps(value, protocol=3))
    for opcode, _, place in pickletools.genops(bytes(content)):
        content[place] = {"SHORT_BINBYTES": ord("U"), "BINBYTES": ord("T")}.get(opcode.name, content[place])
    return bytes(content).replace(b"numpy._core", b"numpy.core")


def write_table(file, rows):
    with file.open("wb") as out:
        np.lib.format.write_array_header_1_0(out, {"descr": "|O", "fortran_order": False, "shape": (len(rows),)})
        out.write(as_python_2_would_pickle(np.fromiter(rows, object)))


@pytest.fixture
def skip_thoughts(tmp_path):
    random, words = np.random.default_rng(0), ["<eos>", "UNK", "red", "\x85", "", "is", "it", "red", "wall"]
    vectors = random.normal(size=(len(words), 16)).astype(np.float32)
    (tmp_path / "dictionary.txt").write_bytes("".join(f"{word}\n" for word in words).encode())
    write_table(tmp_path / "utable.npy", [row[None] if n % 2 else row for n, row in enumerate(vectors)])
    shapes = {"W": (16, 64), "U": (32, 64), "b": (64,), "Wx": (16, 32), "Ux": (32, 32), "bx": (32,)}
    weights = {name: 0.3 * random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    np.savez(tmp_path / "uni_skip.npz", **{f"encoder_{name}": array for name, array in weights.items()})
    return {"text.skip_thoughts": str(tmp_path)}, vectors, weights


def test_an_encoder_started_from_skip_thoughts_computes_skip_thoughts(skip_thoughts, data):
    overrides, vectors, w = skip_thoughts
    task = toy.training("tiny_vqa", data, overrides)
    vocabulary, encoder = task.spec.vocabulary, task.spec.model.encoder
    assert sorted(vocabulary.words) == ["UNK", "is", "it", "red", "wall"]
    h = np.zeros(32)
    for x in vectors[[5, 1, 8, 7]]:
        reset, update = np.split(1 / (1 + np.exp(-(x @ w["W"] + w["b"] + h @ w["U"]))), 2)
        h = update * h + (1 - update) * np.tanh(x @ w["Wx"] + w["bx"] + reset * (h @ w["Ux"]))
    params = task.init(jax.random.key(0))["params"]["encoder"]
    assert_close(jax.jit(encoder.apply)({"params": params}, vocabulary.encode(["Is the wall red?"], 26))[0], h)


def test_skip_thoughts_of_another_size_or_with_code_are_refused(skip_thoughts, data, tmp_path):
    overrides, vectors, _ = skip_thoughts
    with pytest.raises(UserError, match=r"needs .*size=32, not 16 and 8"):
        mutan_jax.train("tiny_vqa", data, tmp_path / "run", overrides | {"model.encoder.size": 8})
    for rows, message in [
        (vectors[1:], "8 rows, and dictionary.txt has 9"),
        ([MakesAFolder(tmp_path / "ran")], "mkdir"),
    ]:
        write_table(tmp_path / "utable.npy", rows)
        with pytest.raises(UserError, match=message):
            mutan_jax.train("tiny_vqa", data, tmp_path / "run", overrides)
    assert not (tmp_path / "ran").exists()
