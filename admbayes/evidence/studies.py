"""A sequence of studies that prints as a transcription."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from admbayes.errors import InputError, unknown
from admbayes.evidence.checks import MAX_STUDIES
from admbayes.evidence.study import Study
from admbayes.evidence.transcription import describe_studies


class Studies(Sequence[Study]):
    """Studies in order. Add a list or a study to it, slice it, or pick a paper's entries by name: `studies["Ochs"]`."""

    table_notes: tuple[str, ...]

    def __init__(self, studies: Study | Iterable[Any] = (), table_notes: Iterable[str] = ()) -> None:
        entries: list[Study] = []
        notes = list(table_notes)
        nested = (
            isinstance(studies, Iterable) and not isinstance(studies, Studies | str) and not hasattr(studies, "columns")
        )
        for item in (studies.values() if isinstance(studies, Mapping) else studies) if nested else [studies]:  # type: ignore[union-attr]
            if isinstance(item, Studies):
                entries.extend(item)
                notes += item.table_notes
            elif isinstance(item, Study):
                entries.append(item)
            else:
                raise InputError(f"Expected studies, not {type(item).__name__}. Read a table with read_studies first.")
        if len(entries) > MAX_STUDIES:
            raise InputError(f"There are {len(entries):,} studies, and the limit is {MAX_STUDIES:,}.")
        self._entries, self.table_notes = tuple(entries), tuple(dict.fromkeys(notes))

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(study.name for study in self))

    @property
    def concerns(self) -> tuple[str, ...]:
        """What looks wrong, each naming its study."""
        return tuple(f"{study.place}: {concern}." for study in self for concern in study.concerns)

    @property
    def notes(self) -> tuple[str, ...]:
        """Every unused column, conversion, imputation and concern."""
        own = (f"{study.place}: {note}." for study in self for note in study.notes)
        return (*self.table_notes, *own, *self.concerns)

    def without(self, *names: str) -> Studies:
        """These studies, less the papers named."""
        self._require(names)
        return Studies([study for study in self if study.name not in map(str, names)], self.table_notes)

    def _require(self, names: Iterable[str]) -> None:
        for name in names:
            if str(name) not in self.sources:
                raise unknown("study", name, self.sources)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            self._require([index])
            return Studies([study for study in self if study.name == index])
        return Studies(self._entries[index], self.table_notes) if isinstance(index, slice) else self._entries[index]

    def __iter__(self) -> Any:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __add__(self, other: Study | Iterable[Study]) -> Studies:
        return Studies([self, Studies(other)])

    def __radd__(self, other: Study | Iterable[Study]) -> Studies:
        return Studies([Studies(other), self])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._entries == tuple(other)

    def __hash__(self) -> int:
        return hash(self._entries)

    def __repr__(self) -> str:
        return describe_studies(self._entries, self.table_notes)

    def to_data(self) -> dict[str, Any]:
        return {"studies": [study.to_data() for study in self], "table_notes": list(self.table_notes)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Studies:
        return cls(map(Study.from_data, data["studies"]), data["table_notes"])
