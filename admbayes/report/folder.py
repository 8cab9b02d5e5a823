"""A folder of results, which takes a run's files only once all of them are made, and never loses an older file."""

import csv
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd

from admbayes.errors import InputError
from admbayes.report.contents import contents_of
from admbayes.report.page import page

_MANIFEST = ".admbayes-files"
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. The mark at the start tells Excel
    that the file is UTF-8, and is left out where nothing needs it."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    texts = {name: table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    # Text is quoted, so that a spreadsheet which splits on semicolons finds no formula inside a name either.
    text = table.assign(**texts).rename(columns=inert).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")


def file_names(names: Iterable[str]) -> list[str]:
    """A short, portable stem for each name. No two are the same, even where letter case is ignored."""
    stems, taken = [], set()
    for name in names:
        stem = re.sub(r"[^\w.-]+", "_", name).encode()[:100].decode(errors="ignore").strip("._-") or "figure"
        choices = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        stems.append(next(choice for choice in choices if choice.casefold() not in taken))
        taken.add(stems[-1].casefold())
    return stems


class Folder:
    """Files go to `draft`, a hidden folder inside `path`, until `publish`."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()

    def __enter__(self) -> Self:
        self._created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.draft = Path(tempfile.mkdtemp(prefix=".admbayes-", dir=self.path))
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. Give --out a writable folder.") from None
        return self

    def __exit__(self, *raised: object) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)
        for folder in self._created:
            if not any(folder.iterdir()):
                folder.rmdir()

    def write(self, name: str, content: bytes) -> None:
        (self.draft / name).parent.mkdir(exist_ok=True)
        (self.draft / name).write_bytes(content)

    def _unused(self, pattern: str) -> Path:
        return next(x for number in itertools.count(1) if not (x := self.path / pattern.format(number)).exists())

    def _written_before(self) -> set[str]:
        manifest = self.path / _MANIFEST
        listed = manifest.read_text("utf-8", "replace").splitlines() if manifest.is_file() else []
        present = [file for folder in ("figures", "tables") for file in (self.path / folder).glob("*")]
        return {file.relative_to(self.path).as_posix() for file in present} & set(listed)

    def publish(self) -> Path | None:
        """Move the files into place, all or none. Those in their way, and the last run's other figures and tables, go
        to a new folder, which is returned."""
        names = sorted(file.relative_to(self.draft).as_posix() for file in self.draft.rglob("*") if file.is_file())
        self.write(_MANIFEST, "\n".join(names).encode())
        names.append(_MANIFEST)
        earlier = self._unused("earlier-{}")
        old = [x for x in sorted({*names, *self._written_before()}) if (self.path / x).exists(follow_symlinks=False)]
        moves = [(self.path / x, earlier / x) for x in old] + [(self.draft / x, self.path / x) for x in names]
        done = []
        try:
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                done.append((source, target))
                source.rename(target)
        except BaseException:
            for source, target in reversed(done):
                if not source.exists(follow_symlinks=False):
                    target.rename(source)
            raise
        return earlier if old else None

    def rescue(self, fit: Any) -> Path:
        """Keep a fit whose run did not finish, under a name that nothing has."""
        fit.save(path := self._unused("unfinished-{}.nc"))
        return path


def write_results(fit: Any, folder: Folder, title: str, *, figures: bool = True, inputs: Sequence[Path] = ()) -> None:
    fit.save(folder.draft / "fit.nc")
    contents = contents_of(fit, figures=figures)
    for name, table in contents.tables.items():
        folder.write("summary.csv" if name == "summary" else f"tables/{name}.csv", as_csv(table))
    images = {name: image for panel in contents.images.values() for name, image in panel.items()}
    for stem, image in zip(file_names(images), images.values(), strict=True):
        folder.write(f"figures/{stem}.png", image)
    folder.write("report.html", page(fit, contents, title).encode("utf-8", "replace"))
    for path in inputs:
        folder.write(f"inputs/{path.name}", path.read_bytes())
