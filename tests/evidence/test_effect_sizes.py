import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import admbayes as adm

METAFOR = json.loads(Path(__file__).with_name("effect_sizes_metafor.json").read_text())
EMPTY_CELLS = pd.DataFrame(
    {"events_t": [0, 0, 10, 5], "n_t": [20, 15, 10, 5], "events_c": [4, 0, 7, 8], "n_c": [22, 15, 12, 8]}
)
METAFOR_EMPTY_CELLS = {
    "RR": (
        [-2.106252799130, 0, 0.503526321284, -0.029852963150],
        [2.131124913734, 3.875, 0.060739260739, 0.021687462864],
    ),
    "OR": (
        [-2.299878731396, 0, 2.734367509420, -0.435318071258],
        [2.325056764081, 4.129032258065, 2.410389610390, 4.299465240642],
    ),
    "RD": (
        [-0.171842650104, 0, 0.377622377622, -0.027777777778],
        [0.007949070217, 0.003784179688, 0.022720005800, 0.018561385460],
    ),
}


@pytest.mark.parametrize(
    ("name", "measure"), [(name, measure) for name in ("bcg", "dose", "stroke") for measure in METAFOR[name]]
)
def test_matches_metafor(name, measure):
    sizes = adm.effect_sizes(adm.example_data(name).drop(columns=["yi", "sei"]), measure)
    np.testing.assert_allclose([sizes.yi, sizes.sei**2], list(METAFOR[name][measure].values()), rtol=1e-9)


@pytest.mark.parametrize("measure", METAFOR_EMPTY_CELLS)
def test_empty_cells_follow_metafor(measure):
    sizes = adm.effect_sizes(EMPTY_CELLS, measure)
    np.testing.assert_allclose([sizes.yi, sizes.sei**2], METAFOR_EMPTY_CELLS[measure], atol=1e-11)
    pd.testing.assert_frame_equal(sizes.drop(columns=["yi", "sei"]), EMPTY_CELLS)
    assert "yi" not in EMPTY_CELLS


def test_reads_a_file_with_other_names(tmp_path):
    EMPTY_CELLS.set_axis(["Cured", "N_T", "Events C", "n_c"], axis=1).to_csv(tmp_path / "a.csv", sep=";", index=False)
    sizes = adm.effect_sizes(tmp_path / "a.csv", "rr", columns={"events_t": "Cured"})
    np.testing.assert_allclose(sizes.yi, METAFOR_EMPTY_CELLS["RR"][0], atol=1e-11)


@pytest.mark.parametrize(
    ("data", "measure", "message"),
    [
        (EMPTY_CELLS, "HR", "Choose from: RR, OR"),
        (EMPTY_CELLS, "MD", "unknown column 'mean_t'"),
        (EMPTY_CELLS.assign(n_t=5), "OR", "row 2: events_t is 10. It cannot exceed n_t"),
        (adm.example_data("stroke").assign(mean_c=-1), "ROM", "one side of 0"),
        (adm.example_data("stroke").assign(sd_c=np.nan), "SMD", "sd_c is blank"),
    ],
)
def test_bad_input_is_refused(data, measure, message):
    with pytest.raises(adm.InputError, match=message):
        adm.effect_sizes(data, measure)
