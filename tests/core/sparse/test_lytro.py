import numpy as np
from PIL import Image

import napari_focus_fusion as ff

TABLE_5 = {"q_mi": 1.1918, "q_g": 0.7878, "q_y": 0.9891, "q_cb": 0.8103}


def test_the_papers_rules_reproduce_its_table_5(data_dir):
    files = sorted((data_dir / "pairs" / "lytro").glob("*.png"))
    assert len(files) == 40
    scores = []
    for names in zip(files[::2], files[1::2], strict=True):
        pair = [np.asarray(Image.open(name)) for name in names]
        fused = ff.fuse(pair, method="cnnsr-paper", align="none", match_exposure=False).image
        scores.append(ff.evaluate(pair, fused, metrics=list(TABLE_5)))
    for name, published in TABLE_5.items():
        assert np.mean([score[name] for score in scores]) >= published - 0.002, name
