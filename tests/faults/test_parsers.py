"""The properties, from a seed. The outcomes show that the inputs reach more than refusals."""

import random

import pytest
from faults import properties


@pytest.mark.parametrize(
    ("holds", "cases", "outcomes"),
    [
        (properties.visibility_in_c_and_python_agree, 5000, {0, 1, 2}),
        (properties.every_vendor_selects_distinct_devices, 5000, {0, 1, 2, 5}),
        (properties.a_machine_name_is_refused_or_stands_for_itself, 2000, {-1, 0, 1, 2}),
        (properties.any_recording_is_refused_or_reported, 300, {0, 1, 2, 3}),
    ],
)
def test_a_property(tmp_path, holds, cases, outcomes):
    assert {holds(random.Random(seed), tmp_path) for seed in range(cases)} >= outcomes
