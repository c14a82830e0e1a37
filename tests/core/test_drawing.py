import json

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.drawing import Drawing


def test_a_drawing_comes_back_whole_from_json():
    drawing = Drawing(
        lines=[{"points": np.array([[1, 2], [3, 4.5]]), "cursors": [0.25, 1], "name": "µ =1"}],
        base=[[(0, 0), (5, 9)], [(0, 0), (5, 9), (7, 1)]],
        regions=[{"points": [(0, 0), (20, 10)], "form": "ellipse"}],
        z_down=np.True_,
        title="Lot 7",
        depth_factor=np.float32(1.5),
    )
    assert Drawing.from_dict(json.loads(json.dumps(drawing.to_dict()))) == drawing
    assert [shape.form for shape in drawing.shapes] == ["line", "rectangle", "polygon", "ellipse"]
    assert drawing.line_names + drawing.region_names == ["µ =1", "Base 1", "Base 2", "Region 1"]
    assert drawing.with_shape(2, name="Left").region_names == ["Base 1", "Left", "Region 1"]
    assert drawing.shifted(1, 10).lines[0].points == ((2, 12), (4, 14.5))


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        ([], "must map names"),
        ({"colour": 1}, "has no 'colour'"),
        ({"lines": [(1, 2), (3, 4)]}, "list of shapes"),
        ({"lines": 3}, "list of shapes"),
        ({"regions": [[(0, 0), (np.nan, 4)]]}, "list of shapes"),
        ({"regions": [{"points": [(0, 0), (3, 4)], "form": "line"}]}, "form of a shape"),
        ({"regions": [{"points": [(0, 0), (3, 4)], "form": "polygon"}]}, "cannot have 2 points"),
        ({"lines": [{"points": [(0, 0), (3, 4)], "cursors": (0, 7)}]}, "from 0 to 1"),
        ({"z_down": "no"}, "True or False"),
        ({"depth_factor": 0}, "depth_factor must be a number"),
    ],
)
def test_a_malformed_drawing_is_refused_with_the_reason(entries, complaint):
    with pytest.raises(ff.FusionError, match=complaint):
        Drawing.from_dict(entries)
