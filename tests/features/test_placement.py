import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutan_jax.data.sampler import batch_rows
from mutan_jax.features.placement import Placement


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=60),
    st.integers(1, 6),
    st.integers(1, 12),
    st.integers(1, 40),
    st.booleans(),
)
def test_each_example_is_on_one_device_which_holds_its_image_or_is_fed_it(images, devices, room, size, tight):
    feature_rows = np.array(images)
    placement, examples = Placement.of(feature_rows, devices, room), batch_rows(0, 0, size, len(images))
    capacity = -(-size // devices) if tight else placement.capacity(size)
    places, slots = placement.route(examples, capacity)
    assert sorted(places[places < size]) == list(range(size))
    assert placement.size <= room
    for table, own_places, own_slots in zip(placement.tables, places, slots, strict=True):
        wanted = feature_rows[examples[own_places[own_places < size]]]
        own_slots = own_slots[own_places < size]
        held = own_slots < placement.size
        assert table[own_slots[held]].tolist() == wanted[held].tolist()
        assert sorted(own_slots[~held] - placement.size) == list(range((~held).sum()))
        assert held.sum() == min(capacity, np.isin(feature_rows[examples], table).sum())


@pytest.mark.parametrize(("devices", "most_seen"), [(8, 612), (32, 176), (256, 40)])
def test_the_capacity_for_vqa_is_near_the_most_rows_that_a_simulation_sees(devices, most_seen):
    placement = Placement.of(np.random.default_rng(0).integers(82_783, size=443_757), devices, room=20_000)
    assert placement.resident == 1
    assert 0.95 * most_seen <= placement.capacity(4096) <= 1.05 * most_seen


def test_a_device_holds_one_run_of_the_store_with_its_share_of_the_examples():
    placement = Placement.of(np.repeat(np.arange(7), [6, 1, 1, 1, 1, 1, 1]), devices=2, room=6)
    assert [table.tolist() for table in placement.tables] == [[0], [1, 2, 3, 4, 5, 6]]
