import csv
import io
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from closed_forms import IV, iv_moments
from matplotlib.image import imread

import admbayes as adm
from admbayes.cli import main
from admbayes.report import contents, folder

NAMES = ['=HYPERLINK("x")', "<b>../a/$b$", "<b>..:a:$b$"]


@pytest.fixture
def inputs(tmp_path):
    times, arms = [0.5, 2, 8, 24], []
    for name, cl in zip(NAMES, (4.8, 5, 5.2), strict=True):
        mean, covariance = iv_moments(20 * cl, times, cl)
        summaries = {"time": times, "mean": mean, "sd": covariance.diagonal() ** 0.5}
        arms.append(pd.DataFrame({"study": name, "n": 20, "dose": 20 * cl, **summaries}))
    pd.concat(arms).to_csv(tmp_path / "studies.csv", index=False)
    (tmp_path / "model.R").write_text(IV)
    return [str(tmp_path / "model.R"), str(tmp_path / "studies.csv")]


def fit_into(out, inputs, *more):
    return main(["fit", *inputs, "--out", str(out), "--method", "ml", *more])


def snapshot(path):
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_help_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "admbayes", "--help"], capture_output=True, text=True
    )
    assert ran.returncode == 0 and "demo" in ran.stdout
    assert not re.search("numpy|pandas|pymc|numba|matplotlib", ran.stderr)


def test_the_demo_converges(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--no-figures"]) == 0
    said, summary = capsys.readouterr(), pd.read_csv(tmp_path / "summary.csv", index_col=0)
    assert "tcl" in said.out and "warning" not in said.err
    assert summary["r_hat"].max() < 1.01 and summary["ess_bulk"].min() > 400
    assert 0.12 < summary.loc["tcl", "back_transformed"] < 0.145
    assert adm.load(tmp_path / "fit.nc").predict(dose=100, times=[24])["estimate"].item() == pytest.approx(8.4, abs=0.3)
    assert main(["check", *(str(tmp_path / "inputs" / name) for name in ("warfarin.R", "warfarin.csv"))]) == 0


def test_names_stay_text_everywhere(tmp_path, inputs):
    assert fit_into(out := tmp_path / "out", inputs) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"out", "model.R", "studies.csv"}
    assert len(list(out.glob("figures/mean_*.png"))) == 3
    for table in out.glob("tables/*.csv"):
        cells = [cell for row in csv.reader(table.read_text("utf-8-sig").splitlines()) for cell in row]
        assert not any(cell.startswith("=") for cell in cells)
    moments = pd.read_csv(out / "tables/moments.csv")
    assert moments["source"][0] == "'" + NAMES[0] and moments["z"].dtype == float
    page = (out / "report.html").read_text()
    assert "<b>.." not in page and "&lt;b&gt;../a/$b$" in page and "Could not make" not in page
    links = re.findall(r'(?:src|href)="(.{0,5})', page)
    assert links.count("data:") == len(list(out.glob("figures/*"))) and set(links) == {"data:", "#part"}


def test_a_report_draws_what_savefig_does(inputs):
    figures = adm.Analysis(adm.read_model(inputs[0]), adm.read_studies(inputs[1])).fit("ml").plot("mean")
    for name, image in contents._images(figures).items():
        whole = figures[name].bbox_inches  # importing PreliZ makes savefig crop by default
        figures[name].savefig(saved := io.BytesIO(), format="png", dpi=100, bbox_inches=whole)
        assert (imread(io.BytesIO(image)) == imread(io.BytesIO(saved.getvalue()))).all()


def test_file_names_are_safe_and_distinct():
    stems = folder.file_names(["a/b", "A:b", "a_b-2", "..", "é" * 300])
    assert stems == ["a_b", "A_b-2", "a_b-2-2", "figure", "é" * 50]


def test_a_second_run_keeps_what_it_replaces(tmp_path, inputs):
    assert fit_into(out := tmp_path / "out", inputs, "--no-figures") == 0
    (out / "tables/mine.csv").write_text("mine")
    (out / "report.html").write_text("edited")
    first = snapshot(out)
    assert main(["fit", *inputs, "--out", str(out), "--no-figures", "--between", "none", "--chains", "2"]) == 0
    assert snapshot(out / "earlier-1") | {"tables/mine.csv": (out / "tables/mine.csv").read_bytes()} == first
    assert not (out / "tables/history.csv").exists()


@pytest.mark.parametrize(("fault", "status"), [(KeyboardInterrupt(), 130), (OSError("No space left"), 1)])
@pytest.mark.parametrize("stage", ["writing", "moving"])
def test_a_failed_run_loses_nothing(tmp_path, inputs, monkeypatch, fault, status, stage):
    (out := tmp_path / "out").mkdir()
    for name in ("fit.nc", "report.html"):
        (out / name).write_text(name)
    before, rename = snapshot(out), Path.rename

    def failing(first, *rest):
        if stage == "writing" or rest[0] == out / "summary.csv":
            raise fault
        return rename(first, *rest)

    monkeypatch.setattr(*((folder, "page") if stage == "writing" else (Path, "rename")), failing)
    assert fit_into(out, inputs, "--no-figures") == status
    after = snapshot(out)
    assert after.pop("unfinished-1.nc") and after == before
    assert adm.load(out / "unfinished-1.nc").method == "ml"


def test_check_takes_the_options_that_a_table_needs(inputs, capsys):
    table = pd.read_csv(inputs[1]).rename(columns={"study": "who", "time": "time (min)", "dose": "dose (mg/kg)"})
    table.to_csv(inputs[1], index=False)
    assert main(["check", *inputs, "--column", "study=who"]) == 1
    assert "--population" in capsys.readouterr().err
    options = ["--column", "study=who", "--unit", "time=h", "--population", "WT=LogNormal(mean=75, sd=12)"]
    assert (
        main(["check", *inputs, *options, "--between", "tv=exchangeable", "--prior", "tau(tv)=Exponential(lam=7)"]) == 0
    )
    said = capsys.readouterr().out
    assert all(part in said for part in ("from min to h", "borrowed", "tv (exchangeable)", "Exponential(lam=7)"))


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--population", "WT=__import__('os')"], "Unknown distribution"),
        (["--population", "WT=LogNormal(mean=2*35)"], "named numbers"),
        (["--between", "eta.cl"], "NAME=VALUE"),
        (["--prior", "tlc=Normal(mu=0, sigma=1)"], "Did you mean"),
        (["--prior", "tcl=3"], "named numbers"),
        (["--draws", "0"], "draws"),
    ],
)
def test_an_error_is_one_line_and_leaves_no_folder(tmp_path, inputs, capsys, more, said):
    assert fit_into(tmp_path / "new" / "out", inputs, *more) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line and not (tmp_path / "new").exists()


def test_missing_and_misplaced_files(tmp_path, inputs, capsys):
    assert main(["check", inputs[0], str(tmp_path / "none.csv")]) == 1
    assert main(["check", *inputs[::-1]]) == 1
    assert fit_into(inputs[0], inputs) == 1
    errors = capsys.readouterr().err
    assert errors.count("admbayes: error:") == 3 and "writable folder" in errors
