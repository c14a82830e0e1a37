import inspect

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.options import Number, declared
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.io.read_options import ReadOptions

OWNERS = [FusionSettings, ff.CNNSR, ff.NDCNP, ff.train_dictionary, ReadOptions]


@pytest.mark.parametrize("owner", OWNERS)
def test_a_default_can_be_typed_as_it_is_shown(owner):
    assert declared(owner)
    for option in declared(owner).values():
        assert option.parse(option.format(option.default)) == option.default


@pytest.mark.parametrize(
    ("function", "owner"), [(ff.fuse, FusionSettings), (ff.read_stack, ReadOptions)]
)
def test_python_offers_every_option_with_the_same_default(function, owner):
    arguments = inspect.signature(function).parameters
    for name, option in declared(owner).items():
        assert option.check(arguments[name].default) == option.default
        assert name in function.__doc__


def test_plane_ranges_are_read_as_people_type_them():
    assert declared(FusionSettings)["exclude"].parse(" 7 0, 3 – 5,4") == (0, 3, 4, 5, 7)


@pytest.mark.parametrize("value", [-1, 9, 1.5, True, "2", np.nan, 10**400])
def test_a_number_out_of_range_is_refused_by_its_option(value):
    with pytest.raises(ff.FusionError, match="from 1 to 8") as caught:
        Number("", "", 1, 8, whole=True, name="size").check(value)
    assert list(caught.value.settings) == ["size"]


def test_a_number_may_be_left_out_only_if_that_is_its_default():
    assert Number("", "", 1, 8).parse("none") is None
    with pytest.raises(ff.FusionError):
        Number("", "", 1, 8, default=2).check(None)
