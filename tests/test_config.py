import pytest

from mutan_jax import UserError, load_config
from mutan_jax.config import parse_config, presets
from mutan_jax.fusion import FUSIONS, Mutan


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


def test_epochs_take_effect_where_the_preset_sets_steps():
    assigned = load_config("tiny_vqa")
    assigned.epochs = 3
    for config in (parse_config("tiny_vqa", {"epochs": 3}), parse_config(assigned)):
        assert config.total_steps(examples=64) == 3 * 64 / 32
    assert parse_config("tiny_vqa", {"epochs": 3, "steps": 7}).total_steps(64) == 7


@pytest.mark.parametrize(
    ("preset", "key", "value", "reason"),
    [
        ("mutan_noatt", "model.attention.rank", 3, "model.glimpses is 0"),
        ("mcnn_st", "model.encoder.size", 3, "model.matcher.kind"),
        ("mcnn_st", "model.fusion.rank", 3, "model.matcher.kind"),
        ("flickr8k", "loss.margin", 0.1, "softmax"),
        ("flickr8k", "loss.similar", 3, "loss.negatives is 0"),
        ("mutan_att", "profile.start", 3, "profile.steps is 0"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused_however_it_is_set(preset, key, value, reason):
    assigned = load_config(preset)
    assigned.update_from_flattened_dict({key: value})
    for arguments in [(preset, {key: value}), (assigned,)]:
        with pytest.raises(UserError, match=f"{key} would have no effect, as .*{reason}"):
            load_config(*arguments)


def test_a_section_may_be_switched_off_or_switched_on_with_its_keys():
    assigned = load_config("mlb_att")
    assigned.model.glimpses = 0
    assert load_config(assigned).to_dict() == load_config("mlb_att", {"model.glimpses": 0}).to_dict()
    assert load_config("mutan_noatt", {"model.attention.rank": 3, "model.glimpses": 1}).model.attention.rank == 3


def test_a_field_is_checked_by_its_own_type_and_not_by_its_name(monkeypatch):
    class Mine(Mutan):
        name_share: float = 0.5
        steps: int = 1
        words: str = "a"
        scale: float = 1

    monkeypatch.setitem(FUSIONS, "mine", Mine)
    fusion = {"kind": "mine", "name_share": 2.0, "steps": -1, "words": "b", "scale": 0.5, "n_bias_init": -1}
    assert load_config("mutan_att", {"model.fusion": fusion}).model.fusion.to_dict().items() >= fusion.items()
    with pytest.raises(UserError, match=r"model\.fusion\.dropout must be at least 0 and below 1"):
        load_config("mutan_att", {"model.fusion": {"kind": "mine", "dropout": 5}})


@pytest.mark.parametrize("key", ["optimizer.lr", "lr"])
def test_a_usual_short_name_leads_to_its_key(key):
    with pytest.raises(UserError, match=r"optimizer\.learning_rate'?[?.]$"):
        load_config("tiny_vqa", {key: 0.1})
