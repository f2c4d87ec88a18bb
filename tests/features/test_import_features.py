import base64
import re
import shutil
import tracemalloc

import h5py
import jax
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mutan_jax
from mutan_jax import UserError, import_features
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.names import match_names
from mutan_jax.data.records import CAPTIONS
from mutan_jax.features.store import FeatureStore
from tests import toy

IDS = [42, 7, 300, 9]
NAMES = [f"COCO_val2014_{number:012d}.jpg" for number in IDS]
GRIDS = np.random.default_rng(0).normal(size=(4, 2, 2, 6)).astype(np.float32)
CHANNELS_FIRST = GRIDS.transpose(0, 3, 1, 2)


def captioned(folder, names=NAMES):
    """The files list the images in another order than the data set."""
    rows = [
        {"caption_id": n, "image": f"val2014/{name}", "caption": text}
        for name in sorted(names)
        for n, text in enumerate([f"It's {name}.", "A photo.", f"{name} again"])
    ]
    tables = {"train": pa.Table.from_pylist(rows, CAPTIONS.schema)}
    return Dataset.write(folder / "data", tables, task="retrieval", metric="recall", photos="none").folder


def stored(data, kind, names=NAMES):
    store = FeatureStore(data / "features", kind)
    return store.gather(np.array([store.images.index(f"val2014/{name}") for name in names]))


def hdf5(folder, names=NAMES, **arrays):
    with h5py.File(folder / "valset.hdf5", "w") as file:
        file.update(arrays or {"att": CHANNELS_FIRST, "noatt": GRIDS.mean(axis=(1, 2))})
    (folder / "valset.txt").write_bytes("\r\n".join(names).encode("utf-8-sig"))
    return folder / "valset.hdf5"


def npy(folder, array=GRIDS):
    np.save(folder / "all.npy", array)
    (folder / "all.txt").write_text('42\n"7"\n000300\n9\n\n')
    return folder / "all.npy"


def npz(folder, **arrays):
    np.savez_compressed(folder / "all.npz", **arrays)
    return folder / "all.npz"


def one_each(folder):
    for name, grid in zip(NAMES, CHANNELS_FIRST, strict=True):
        np.savez(folder / f"{name}.npz", x=grid[None], bbox=np.zeros(4))
    return folder


def by_path(file):
    with h5py.File(file, "w") as content:
        content.update(
            {f"val2014/{name}": grid for name, grid in zip(NAMES, GRIDS, strict=True)} | {"ids": h5py.Empty("f")}
        )
    return file


def scan(folder, repeats=1):
    for split, rows in {"dev": slice(0, 1), "train": slice(1, 4), "testall": slice(0, 2)}.items():
        np.save(folder / f"{split}_ims.npy", GRIDS[rows].repeat(repeats, axis=0))
        (folder / f"{split}_caps.txt").write_text(
            "".join(f"a photo .\nit 's {name} .\n{name} again\n" for name in NAMES[rows])
        )
    return folder


def tsv(folder, regions, ids=IDS):
    def encoded(array):
        return base64.b64encode(np.asarray(array, "<f4").tobytes()).decode()

    lines = [
        f"{n}\t640\t480\t{len(each)}\t{encoded(np.zeros((len(each), 4)))}\t{encoded(each)}"
        for n, each in zip(ids, regions, strict=True)
    ]
    (folder / "regions.tsv").write_bytes("\r\n".join(lines).encode())
    return folder / "regions.tsv"


LAYOUTS = {
    "the authors' HDF5": hdf5,
    "npy": npy,
    "npy in Fortran order, big-endian doubles": lambda folder: npy(folder, np.asfortranarray(CHANNELS_FIRST, ">f8")),
    "npz with ids": lambda folder: npz(folder, vectors=GRIDS, ids=IDS),
    "npz by name": lambda folder: npz(folder, **dict(zip(NAMES, GRIDS, strict=True)), spare=GRIDS),
    "HDF5 by path": lambda folder: by_path(folder / "paths.h5"),
    "a file for each image": one_each,
    "SCAN": scan,
    "SCAN, a row for each caption": lambda folder: scan(folder, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_image_gets_its_own_grid_with_channels_last(layout, tmp_path, mutan):
    mutan("import-features", data := captioned(tmp_path), LAYOUTS[layout](tmp_path))
    np.testing.assert_array_equal(stored(data, "grid"), GRIDS.astype(np.float16))
    np.testing.assert_allclose(stored(data, "pooled"), GRIDS.mean(axis=(1, 2)), atol=1e-3)


def test_pooled_reads_the_authors_means(tmp_path):
    import_features(data := captioned(tmp_path), hdf5(tmp_path, att=CHANNELS_FIRST, noatt=GRIDS[:, 0, 0]), pooled=True)
    np.testing.assert_array_equal(stored(data, "pooled"), GRIDS[:, 0, 0].astype(np.float16))
    assert not list(data.glob("features/grid*"))


@given(st.lists(st.integers(1, 9), min_size=4, max_size=4), st.integers(1, 7))
def test_any_numbers_of_regions_are_padded_with_zeros_that_no_mean_counts(tmp_path_factory, counts, channels):
    folder, random = tmp_path_factory.mktemp("tsv"), np.random.default_rng(0)
    regions = [random.normal(size=(count, channels)).astype(np.float32) for count in counts]
    import_features(data := captioned(folder), tsv(folder, regions))
    for expected, padded, pooled in zip(regions, stored(data, "grid"), stored(data, "pooled"), strict=True):
        np.testing.assert_array_equal(
            padded, np.pad(expected, [(0, max(counts) - len(expected)), (0, 0)]).astype(np.float16)
        )
        np.testing.assert_allclose(pooled, expected.mean(axis=0), atol=2e-3)


def cut(file, count=9):
    file.write_bytes(file.read_bytes()[:-count])
    return file


def holding(value):
    return np.where(np.arange(4)[:, None, None, None] == 2, value, GRIDS)


FAULTS = [
    (lambda folder: cut(hdf5(folder)), r"Cannot read .*valset\.hdf5.*truncated"),
    (lambda folder: cut(npy(folder)), r"all\.npy: it is cut short"),
    (lambda folder: cut(npz(folder, features=GRIDS, ids=IDS)), r"Cannot read .*all\.npz"),
    (lambda folder: cut(tsv(folder, GRIDS[:, 0])), r"regions\.tsv, line 4: its features are cut short"),
    (lambda folder: cut(tsv(folder, GRIDS[:, 0]), 65), r"regions\.tsv, line 4: expected an id"),
    (lambda folder: npy(folder, holding(np.nan)), r"000300\.jpg in .*all\.npy hold NaN"),
    (lambda folder: npy(folder, holding(70_000)), r"000300\.jpg in .*all\.npy hold .*too large for half precision"),
    (lambda folder: hdf5(folder, NAMES[:3]), r"valset\.hdf5 has 4 rows, and its list of names has 3"),
    (lambda folder: hdf5(folder, [*NAMES[:3], "other.jpg"]), r"has no features for .*000009\.jpg, of the train split"),
    (lambda folder: tsv(folder, GRIDS[:, 0], [42, 7, 7, 9]), r"regions\.tsv holds 7 twice"),
    (lambda folder: npz(folder, features=GRIDS), r"No image of .* is in .*all\.npz.*--names"),
    (lambda folder: npz(folder, features=GRIDS, ids=np.array(IDS, object)), "pickled objects, which are never loaded"),
    (lambda folder: npy(folder, np.ones((4, 6, 3))), r"shape \(6, 3\)\. Say --channels first or"),
]


@pytest.mark.parametrize(("write", "message"), FAULTS)
def test_a_fault_is_named_leaves_no_store_and_a_second_try_succeeds(write, message, tmp_path):
    data = captioned(tmp_path)
    with pytest.raises(UserError, match=message):
        import_features(data, write(tmp_path))
    with pytest.raises(UserError, match=r"is incomplete|holds no features"):
        FeatureStore(data / "features", "grid")
    import_features(data, npy(tmp_path))
    np.testing.assert_array_equal(stored(data, "grid"), GRIDS.astype(np.float16))


def test_an_import_that_stopped_continues_and_other_features_never_replace_it(tmp_path):
    data, file = captioned(tmp_path), npy(tmp_path, grids := np.tile(GRIDS, 100))
    with toy.disk_full_at(10_000), pytest.raises(UserError, match="Cannot write"):
        import_features(data, file)
    import_features(data, file)
    np.testing.assert_array_equal(stored(data, "grid"), grids.astype(np.float16))
    before = toy.contents(data)
    with pytest.raises(UserError, match="holds features from imported="):
        import_features(data, npy(tmp_path, 2 * grids))
    with pytest.raises(UserError, match="or from these before they changed"):
        import_features(data, npy(tmp_path, grids[[0, 2, 1, 3]]))
    assert toy.contents(data) == before


def test_rows_that_were_read_from_a_damaged_file_are_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("mutan_jax.features.importers.importing._VALUES_AT_ONCE", 1)
    data, damaged = captioned(tmp_path), holding(np.nan)
    damaged[1] = 0
    with pytest.raises(UserError, match="NaN"):
        import_features(data, npy(tmp_path, damaged))
    import_features(data, npy(tmp_path))
    np.testing.assert_array_equal(stored(data, "grid"), GRIDS.astype(np.float16))


def test_scan_rows_with_the_same_captions_are_not_chosen_between(tmp_path):
    np.save(scan(tmp_path) / "testall_ims.npy", GRIDS[2:])
    with pytest.raises(UserError, match="do not tell which row is"):
        import_features(captioned(tmp_path), tmp_path)


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("mutan_jax.features.importers.importing._VALUES_AT_ONCE", 2**15)
    names = [f"{n}.jpg" for n in range(200)]
    data, file = captioned(tmp_path, names), npz(tmp_path, features=np.ones((200, 16, 2048), np.float32), names=names)
    tracemalloc.start()
    import_features(data, file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 16 * 2048 * 4 / 10


def test_a_name_is_never_taken_for_another_photos():
    def match(wanted, offered):
        return match_names(wanted, offered, "it", "")

    assert match(["7", "007"], ["007.jpg", "7.jpg"]) == {"7": 1, "007": 0}
    assert match(["007.jpg", "7.png", "train/8.jpg"], ["7.jpg", "test/8.jpg"]) == {}
    with pytest.raises(UserError, match=re.escape("may be either train/1.png or test/1.png")):
        match(["train/1.png", "test/1.png"], ["1.png"])


def test_a_run_attends_to_present_regions_only_and_refuses_another_origin(prepared, tmp_path, mutan):
    def imported(name, most, *options):
        dataset, random = Dataset(shutil.copytree(prepared, tmp_path / name)), np.random.default_rng(0)
        ids = [int(name[-16:-4]) for name in dataset.images()]
        regions = [np.vstack([4 * np.eye(8)[n % 3], random.uniform(size=(n // 3 % most, 8))]) for n in ids]
        mutan("import-features", dataset.folder, tsv(tmp_path, regions, ids), *options)
        return dataset.folder

    settings = {"model.encoder.kind": "bag", "batch_size": 64}  # More than there are questions.
    mutan_jax.train("tiny_vqa", imported("first", 3, "--origin", "detector"), tmp_path / "run", settings)
    run, regions = mutan_jax.load(tmp_path / "run"), np.vstack([4 * np.eye(8)[2], np.full(8, 0.5)])
    bare, padded = (run.ask(np.pad(regions, [(0, n), (0, 0)]), "What color is the wall?") for n in (0, 3))
    assert bare.answer == "blue"
    np.testing.assert_allclose(padded.logits, bare.logits, atol=1e-5)
    assert not padded.attention[:, 2:].any()
    assert run.evaluate(imported("fewer", 2, "--origin", "detector"))["accuracy"] > 80
    with pytest.raises(
        UserError, match=r"from imported=\w{12}, but .* trained on imported=detector.*--origin detector"
    ):
        run.evaluate(imported("other", 3))


@pytest.mark.parametrize("pooling", ["features", "projections", "scores"])
def test_padding_changes_no_score_of_a_matcher(pooling):
    config = mutan_jax.load_config("tiny_retrieval", {"model.matcher.pooling": pooling})
    plain, padded = (mutan_jax.make_model(config, 5, padded=flag) for flag in (False, True))
    tokens, regions = np.array([[1, 2]]), GRIDS[:, 0]
    variables = jax.jit(plain.init)(jax.random.key(0), tokens, regions)
    found = jax.jit(padded.apply)(variables, tokens, np.pad(regions, [(0, 0), (1, 2), (0, 0)]))
    np.testing.assert_allclose(found, jax.jit(plain.apply)(variables, tokens, regions), atol=1e-5)


def test_mmfs_boxes_are_passed_over_and_features_of_zeros_are_named(tmp_path, mutan):
    data, folder = captioned(tmp_path), tmp_path / "mmf"
    folder.mkdir()
    for name, grid in zip(NAMES, GRIDS, strict=True):
        np.save(folder / name.replace(".jpg", ".npy"), grid.reshape(4, 6) * (name != NAMES[1]))
        np.save(folder / name.replace(".jpg", "_info.npy"), {"bbox": np.zeros((4, 4))})
    for files in ([folder], folder.iterdir()):  # The second time, all are held already.
        assert f"all zeros (1): val2014/{NAMES[1]}\n" in mutan("import-features", data, *files).err
    np.testing.assert_array_equal(stored(data, "grid")[0], GRIDS[0].reshape(4, 6).astype(np.float16))
