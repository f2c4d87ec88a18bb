# ruff: noqa: RUF001
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutan_jax.text.tokenizer import has_words, split_words, tokenize

SENTENCES = [
    (["a red kite", "A RED KITE", "“a” «red» kite…", "ａ　ｒｅｄ　ｋｉｔｅ！", "a—red‐kite"], "a red kite"),
    (["l'été", "L’ÉTÉ", "l´e\u0301te\u0301"], "lété"),
    (["Straße", "STRASSE"], "strasse"),
    (["İki kırmızı", "iki KIRMIZI"], "iki kirmizi"),
    (["ΓΆΤΟΣ\u037e", "γάτος"], "γάτοσ"),
    (["Ի՞նչ է։", "ինչ է"], "ինչ է"),
    (["قطة، كلب؟", "قطـــة كلب۔"], "قطة كلب"),
    (["यह क्या है॥"], "यह क्या है"),
    (["ድመት፡ውሻ።"], "ድመት ውሻ"),
    (["红色，汽车。", "红色汽车"], "红色 汽车"),
    (["「猫」と犬", "猫と犬"], "猫 と 犬"),
    (["ｶﾒﾗ・バス"], "カメラ バス"),
    (["แมวดำกินน้ำ"], "แมว ดำ กิน น้ำ"),
    (["ໝາແລະແມວ"], "ໝາ ແລະ ແມວ"),
    (["ឆ្មាខ្មៅ។"], "ឆ្មា ខ្មៅ"),
]


@pytest.mark.parametrize(("spellings", "words"), SENTENCES)
def test_each_spelling_has_the_same_words(spellings, words):
    assert [split_words(spelling) for spelling in spellings] == [words.split()] * len(spellings)


@given(
    st.sampled_from(SENTENCES),
    st.integers(0, 12),
    st.sampled_from("\u200b\u200c\u200d\u200e\u202b\u2060\ufeff\ufe0f\xad\0"),
)
def test_an_invisible_mark_changes_nothing(sentence, place, mark):
    (text, *_), words = sentence
    assert split_words(text[:place] + mark + text[place:]) == words.split()
    assert not has_words(mark)


@given(st.text(string.printable))
def test_ascii_is_cut_as_the_authors_cut_it_also_beside_other_letters(text):
    assert split_words(f"{text} é") == [*tokenize(text), "é"]
