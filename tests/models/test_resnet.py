import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

from mutan_jax import UserError
from mutan_jax.features.backbones import load_backbone
from tests import toy


def slow_resnet(tensors, pixels):
    """He et al.'s network in NumPy over timm's tensors, with nothing folded or reordered."""

    def windows(x, size, stride, fill=0):
        padded = np.pad(x, [(size // 2, size // 2)] * 2 + [(0, 0)], constant_values=fill)
        return sliding_window_view(padded, (size, size), axis=(0, 1))[::stride, ::stride]

    def layer(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"]
        x = np.einsum("yxihw,oihw->yxo", windows(x, kernel.shape[-1], stride), kernel)
        x = (x - tensors[f"{norm}.running_mean"]) / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return x * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"]

    x = windows(layer(pixels, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(-2, -1))
    for block in [name.removesuffix(".conv1.weight") for name in tensors if name.endswith(".conv1.weight")]:
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        strides = [1, stride, 1] if f"{block}.conv3.weight" in tensors else [stride, 1]
        y = x
        for n, layer_stride in enumerate(strides, start=1):
            last = layer(y, f"{block}.conv{n}", f"{block}.bn{n}", layer_stride)
            y = last.clip(0)
        if f"{block}.downsample.0.weight" in tensors:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        before_relu = x + last
        x = before_relu.clip(0)
    return before_relu


@pytest.mark.parametrize("layout", ["timm", "microsoft"])
@pytest.mark.parametrize(("depths", "bottleneck"), [((2, 2, 2, 2), False), ((3, 8, 36, 3), True)], ids=["18", "152"])
def test_both_layouts_give_the_plain_network(tmp_path, layout, depths, bottleneck):
    backbone, _ = load_backbone(str(toy.write_resnet(tmp_path, layout, depths, bottleneck)))
    pixels = np.random.default_rng(0).normal(size=(64, 75, 3))
    actual = jax.jit(backbone.model.apply)({"params": backbone.params}, pixels[None])[0]
    expected = slow_resnet(toy.resnet_tensors("timm", depths, bottleneck), pixels)
    assert backbone.model.depths == depths
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_an_earlier_stage_is_averaged_down_to_the_last_grid_and_follows_its_channels(backbone):
    (loaded, _), tensors = load_backbone(backbone), toy.resnet_tensors("timm", (1, 1, 1, 1), False)
    pixels = np.random.default_rng(0).normal(size=(64, 75, 3))  # The earlier grid is 4 x 5, and the last 2 x 3.
    actual = jax.jit(loaded.model.clone(stages=2).apply)({"params": loaded.params}, pixels[None])[0]
    earlier = slow_resnet({name: t for name, t in tensors.items() if not name.startswith("layer4")}, pixels).clip(0)
    averaged = [[earlier[y : y + 2, x : x + 2].mean(axis=(0, 1)) for x in (0, 2, 4)] for y in (0, 2)]
    np.testing.assert_allclose(actual, np.concatenate([slow_resnet(tensors, pixels), averaged], axis=-1), atol=1e-4)


def test_the_published_resnet50_matches_pytorch():
    try:
        backbone, _ = load_backbone("microsoft/resnet-50")
    except UserError as error:
        if "hub did not give it" not in str(error):
            raise
        pytest.skip("needs the Hugging Face hub")
    case = np.load(toy.REFERENCE / "resnet50.npz")
    grid = jax.jit(backbone.model.apply)({"params": backbone.params}, case["pixels"])
    np.testing.assert_allclose(grid, case["before_relu"], atol=1e-4)
    np.testing.assert_allclose(grid.clip(0), case["after_relu"], atol=1e-4)


@pytest.mark.parametrize("config", [{"architecture": "resnetblur50"}, {"downsample_in_bottleneck": True}])
def test_a_variant_with_the_same_tensors_is_refused(tmp_path, config):
    toy.write_resnet(tmp_path, "timm", (1, 1, 1, 1), True).joinpath("config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"config\.json describes a variant"):
        load_backbone(str(tmp_path))


def test_weights_that_are_missing_cut_short_or_of_another_network_are_named(tmp_path):
    file = tmp_path / "model.safetensors"
    with pytest.raises(UserError, match=r"Cannot read the weights .*model\.safetensors"):
        load_backbone(str(tmp_path))
    safetensors.numpy.save_file({"embeddings.weight": np.zeros(99, np.float32)}, file)
    with pytest.raises(UserError, match=r"model\.safetensors is no ResNet .* lacks 'conv1\.weight'"):
        load_backbone(str(tmp_path))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UserError, match="Cannot read the weights"):
        load_backbone(str(tmp_path))
