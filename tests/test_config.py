import pytest

from mutan_jax import UserError, load_config
from mutan_jax.config import presets


@pytest.mark.parametrize("name", sorted(presets()))
def test_every_preset_survives_being_loaded_again(name):
    assert load_config(load_config(name)).to_dict() == load_config(presets()[name]).to_dict()


def test_overrides_are_read_as_the_type_of_their_key():
    overrides = {"steps": "1e3", "optimizer.clip_norm": "2", "features.sqrt": "True", "answers.rules": 2016}
    config = load_config("mutan_att", overrides)
    values = config.steps, config.optimizer.clip_norm, config.features.sqrt, config.answers.rules
    assert repr(values) == "(1000, 2.0, True, '2016')"


def test_another_kind_brings_its_own_keys():
    fusion = load_config("mutan_att", {"model.fusion.size": "64", "model.fusion.kind": "mlb"}).model.fusion
    assert fusion.to_dict() == {
        "kind": "mlb",
        "size": 64,
        "activation": "tanh",
        "core_activation": "tanh",
        "dropout": 0.5,
    }


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("batchsize", "1", "Did you mean 'batch_size'"),
        ("model.fusion.rnak", "1", "Did you mean 'model.fusion.rank'"),
        ("learning_rate", "1", "Did you mean 'optimizer.learning_rate'"),
        ("rank", "1", "model.fusion.rank"),
        ("model.fusion.kind", "mutant", "Did you mean 'mutan'"),
        ("model.fusion.size", "9", "kind 'mutan', which has no size"),
        ("dtype", "bf16", "bfloat16"),
        ("batch_size", "0", "batch_size must be above 0"),
        ("batch_size", "2.5", "batch_size must be a whole number"),
        ("features.sqrt", "maybe", "must be true or false"),
        ("model.fusion.dropout", "1", "below 1"),
        ("optimizer.learning_rate", "nan", "above 0"),
    ],
)
def test_a_bad_key_or_value_is_explained(key, value, message):
    with pytest.raises(UserError, match=message):
        load_config("mutan_att", {key: value})


def test_a_misspelt_preset_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean 'mutan_att'"):
        load_config("mutan-att")


def test_a_file_may_build_on_a_preset_and_its_typos_are_caught(tmp_path):
    file = tmp_path / "mine.py"
    program = (
        "from mutan_jax.configs import mlb_att\ndef get_config():\n c = mlb_att.get_config()\n c.{} = 7\n return c"
    )
    file.write_text(program.format("seed"))
    assert (load_config(file).seed, load_config(file).model.glimpses) == (7, 4)
    file.write_text(program.format("sede"))
    with pytest.raises(UserError, match=r'(?s)mine\.py.*Did you mean "seed"'):
        load_config(file)
