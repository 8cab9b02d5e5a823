"""The models that ship with the package, to start from."""

from pathlib import Path

from admbayes.errors import unknown
from admbayes.model.model import Model
from admbayes.model.parser import read_model


def library_folder() -> Path:
    """Where the shipped models and examples are: inside an installed package, or `models/` in a checkout."""
    package = Path(__file__).parents[1]
    return package / "library" if (package / "library").is_dir() else package.parent / "models"


def library_names() -> list[str]:
    return sorted(path.stem for path in library_folder().glob("*.R"))


def library_model(name: str) -> Model:
    """A shipped model, such as "oral_2cmt". An unknown name gets the list of them."""
    if name not in library_names():
        raise unknown("library model", name, library_names())
    return read_model(library_folder() / f"{name}.R")
