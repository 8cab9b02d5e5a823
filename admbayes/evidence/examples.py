"""The meta-analysis tables that ship with the package."""

import pandas as pd

from admbayes.errors import unknown
from admbayes.model.library import library_folder


def example_data(name: str) -> pd.DataFrame:
    """ "smoking" or "parkinsons" for a network; "bcg", "dose", "spline" or "stroke" for a meta-regression.

    `data/README.md` in the package's library credits their authors.
    """
    files = {path.stem: path for path in sorted((library_folder() / "data").glob("*.csv"))}
    if name not in files:
        raise unknown("example", name, files)
    return pd.read_csv(files[name])
