import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from toys import pooled

import admbayes as adm
from admbayes.inference.priors import Prior


@pytest.mark.parametrize("method", ["nuts", "map"])
def test_a_loaded_fit_equals_the_saved_one(method, tmp_path):
    fit = pooled(priors={"tau": Prior("Gamma", alpha=2, beta=3, upper=4)}).fit(method, seed=1, progress=False)
    fit.save(tmp_path / "fit.nc")
    loaded = adm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    assert loaded.analysis.priors == fit.analysis.priors and loaded.notes == fit.notes
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]
    if method == "nuts":
        with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
            np.testing.assert_array_equal(tree.posterior["tau"], fit.idata.posterior["tau"])


# Files that a release wrote. Never write them again: a new format gets a new folder, and must still read these.
FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.mark.filterwarnings("ignore::admbayes.AdmbayesWarning")
@pytest.mark.parametrize("name", ["population_nuts", "population_ml", "network", "regression"])
def test_the_first_format_opens_with_the_figures_that_it_had(name):
    fit, then = adm.load(FORMAT_1 / f"{name}.nc"), json.loads((FORMAT_1 / "figures.json").read_text())[name]
    for column in ("estimate", "sd"):
        assert fit.summary()[column].to_dict() == pytest.approx(then[column], rel=1e-3)
    assert fit.dic().dic == pytest.approx(then["dic"], abs=0.1)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(tree, path, **options):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.nc").write_bytes(b"old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", full_disk)
    with pytest.raises(adm.InputError, match="No space left"):
        pooled().fit("map").save(tmp_path / "fit.nc")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "fit.nc"
    with pytest.raises(adm.InputError, match="no file"):
        adm.load(path)
    pooled().fit("map").save(path)
    good, whole = xr.load_dataset(path, engine="h5netcdf", group="admbayes"), path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(adm.InputError, match="damaged"):
        adm.load(path)
    described = json.loads(good["description"].to_numpy().tobytes())
    described["analysis"]["kind"] = "some.Module"
    renamed = good.drop_vars("description").assign(
        description=("n", np.frombuffer(json.dumps(described).encode(), "u1"))
    )
    for changed, message in [(good.assign_attrs(format=99), "format 99"), (renamed, "not a file that fit.save wrote")]:
        changed.to_netcdf(path, engine="h5netcdf", group="admbayes")
        with pytest.raises(adm.InputError, match=message):
            adm.load(path)
