from pkgutil import resolve_name

import pytest

from benchmarks.ablate.sensor import PARTS


@pytest.mark.parametrize("part", PARTS)
def test_what_a_part_switches_off_is_still_in_the_source(part):
    for path, stand_in in PARTS[part][1].items():
        assert callable(resolve_name(f"mts_torch.sensor.{path}")) == callable(stand_in)
