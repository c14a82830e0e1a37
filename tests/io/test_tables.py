import csv

import numpy as np

from napari_focus_fusion.io.writing import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    risky = ["=1+1", "+a", "-9.bmp", "@SUM(A1)", " =x", "\tx"]
    plain = ['a,"b"\nc', "細胞;=1"]
    write_csv(tmp_path / "a.csv", ["=name"], [risky, plain, [-1.5, np.float64(0.1), 3, None]])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["'=name"], [f"'{text}" for text in risky], plain, ["-1.5", "0.1", "3", ""]]
