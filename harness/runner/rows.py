"""A row is an entry under `methods`. For one concept and one value of each choice, it gives a recipe."""

import math
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any

from harness.config.decoding import Decoding
from harness.config.directions import StrengthGrid
from harness.config.source import Source
from harness.errors import SteerboardError, did_you_mean
from harness.methods.base import Method, method
from harness.records import Concept
from harness.stats.run import CurvePoint
from harness.tuning.base import Choice, Values, tuner
from harness.tuning.staircase import Staircase
from harness.tuning.sweep import Sweep

Keys = tuple[str | int, ...]
LOOKUPS = ("by_concept", "by_model", "from")
EACH = "each"
MAX_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that is needed to make a variant. It loads nothing."""

    row: str
    concept: Concept
    methods: tuple[Method, ...]  # several, where the row combines others
    generation: Decoding  # the row's own changes
    values: Values = field(default_factory=dict)  # what was tuned
    seed: int = 0

    def settings(self, reported: dict[str, Any]) -> dict[str, Any]:
        """What a table shows of it: the tuned values, its own decoding, and what its methods report."""
        decoding = self.generation.model_dump(exclude_unset=True)
        return self.values | {f"generation.{name}": value for name, value in decoding.items()} | reported

    @property
    def fitted_values(self) -> Values:
        """The tuned values that matter where nothing is steered."""
        ignored = {*self.methods[0].steering_options, "generation"}
        return {path: value for path, value in self.values.items() if path.split(".")[0] not in ignored}

    def can(self, action: str) -> bool:
        return all(part.can(action) for part in self.methods) and (
            action == "steer" or len(self.methods) == 1
        )

    def option(self, keys: Keys) -> Any:
        for options in (*(part.model_dump() for part in self.methods), {"generation": dict(self.generation)}):
            try:
                for key in keys:
                    options = options[key]  # type: ignore[index]
                return options
            except (LookupError, TypeError):
                continue
        raise SteerboardError(f"the row '{self.row}' has no option '{_dotted(keys)}'")


@dataclass(frozen=True)
class RowDefaults:
    """What the rest of a config gives to a row that leaves an option out."""

    shared: dict[str, Any]  # keys of the config, which are the defaults of any options with their names
    grid: StrengthGrid | None  # the tuning task's own strengths
    staircase: bool  # whether a strength is found by a staircase, where one can serve, and not by a sweep


@dataclass(frozen=True)
class RowSpec:
    name: str
    source: Source
    kind: type[Method] | None  # None where it combines other rows
    combine: tuple[str, ...]
    options: dict[str, Any]  # as typed, with the default sweeps
    point: CurvePoint | None = None  # where it is one of the rows that `each` makes

    @property
    def needs(self) -> set[str]:
        """The rows whose tuned values it takes."""
        found = _markers_in(self.options, self.source)
        return {*self.combine, *(str(source.data) for name, source in found if name == "from")}

    def choices(self, model: str, concept: Concept) -> dict[str, Choice]:
        found: dict[str, Choice] = {}

        def keep(keys: Keys, name: str, source: Source) -> None:
            if name != "from":
                found[_dotted(keys)] = tuner.find(name).read(source)

        _walk(self.options, self.source, keep, {"by_model": model, "by_concept": concept.name})
        return found

    def recipe(
        self, model: str, concept: Concept, values: Values, earlier: Mapping[str, Recipe], seed: int = 0
    ) -> Recipe:
        inherited = {}

        def fill(keys: Keys, name: str, source: Source) -> Any:
            if name != "from":
                return values[_dotted(keys)]
            with source.blamed():
                has_unit = any(hasattr(part, "unit") for part in earlier[source.data].methods)
                if keys[-1] == "strength" and has_unit:  # it means nothing without its unit
                    inherited["unit"] = earlier[source.data].option(("unit",))
                return earlier[source.data].option(keys)

        options = _walk(self.options, self.source, fill, {"by_model": model, "by_concept": concept.name})
        if inherited and options.setdefault("unit", inherited["unit"]) != inherited["unit"]:
            raise self.source.at("unit").error(f"the strength that it takes is in unit '{inherited['unit']}'")
        generation = self.source.at("generation").parse(Decoding, options.pop("generation", None) or {})
        if self.kind:
            methods: tuple[Method, ...] = (self.source.parse(self.kind, options),)
            return Recipe(self.name, concept, methods, generation, values, seed)
        parts = [part for name in self.combine for part in earlier[name].methods]
        known = {option for part in parts for option in type(part).model_fields}
        for key in options.keys() - known:
            raise self.source.at(key).error(f"no combined method has this option. {did_you_mean(key, known)}")
        for name in reversed(self.combine):
            generation = earlier[name].generation.updated(generation)
        methods = tuple(part.changed(self.source, options) for part in parts)
        return Recipe(self.name, concept, methods, generation, values, seed)


def markers() -> list[str]:
    """The keys that make an option's value vary, as in {sweep: [...]}."""
    return [*LOOKUPS, EACH, *tuner.entries]


def strategy(choices: Mapping[str, Choice]) -> type[Choice]:
    """The class that tunes these choices together."""
    kinds = {type(choice) for choice in choices.values()} - {Sweep}
    if len(kinds) > 1:
        raise SteerboardError("a row may use only one way of tuning besides `sweep`")
    return kinds.pop() if kinds else Sweep


def read_rows(source: Source, defaults: RowDefaults) -> dict[str, RowSpec]:
    rows: dict[str, RowSpec] = {}
    for name in source.data:
        for row in _expanded(_read_row(name, source.at(name), defaults)):
            if rows.setdefault(row.name, row) is not row:
                raise row.source.error(f"two rows are called '{row.name}'")
    for row in rows.values():
        for name in row.needs - rows.keys():
            if name in source.data:
                hint = did_you_mean(name, rows, cutoff=0)
                raise row.source.error(f"`each` makes '{name}' several rows, so name one of them. {hint}")
            raise row.source.error(f"there is no row '{name}'. {did_you_mean(name, rows)}")
    return rows


def stages(rows: Mapping[str, RowSpec]) -> list[list[RowSpec]]:
    """The rows in groups, each of which needs only the groups before it."""
    order = TopologicalSorter({name: row.needs for name, row in rows.items()})
    try:
        order.prepare()
    except CycleError as error:
        circle = error.args[1]
        raise rows[circle[0]].source.error(f"rows take from each other: {' -> '.join(circle)}") from None
    groups = []
    while ready := order.get_ready():
        groups.append([row for name, row in rows.items() if name in ready])
        order.done(*ready)
    return groups


def _read_row(name: str, source: Source, defaults: RowDefaults) -> RowSpec:
    options = dict(source.data or {})
    for key, value in options.items():
        if isinstance(value, dict) and len(value) == 1:  # or {swep: [...]} would be "not a number"
            _check_spelling(source.at(key), markers())
    if name not in method.entries:
        _check_spelling(source, ["method", "combine"])
    if "combine" in options:
        names = options.pop("combine")
        if not isinstance(names, list) or len(set(map(str, names))) < max(2, len(names)):
            raise source.at("combine").error("expected two or more other rows, such as [prompt, diffmean]")
        return RowSpec(name, source, None, tuple(map(str, names)), options)
    try:
        kind = method.find(options.pop("method", name))
        options = kind.with_file_defaults(options, source)
        inherited = {key: value for key, value in defaults.shared.items() if key in kind.model_fields}
        options = kind.with_defaults(inherited | options, defaults.grid)
    except SteerboardError as error:
        raise (source.at("method") if "method" in (source.data or {}) else source).error(error) from None
    if defaults.staircase and _suits_staircase(kind, options, source):
        options = options | {"strength": {"staircase": options["strength"]["sweep"]}}
    return RowSpec(name, source, kind, (), options)


def _suits_staircase(kind: type[Method], options: dict[str, Any], row: Source) -> bool:
    """Whether the strength is a default sweep, whose place a staircase can take."""
    default = options.get("strength")
    if "strength" in (row.data or {}) or not isinstance(default, dict):
        return False
    if "strength" not in kind.steering_options:  # each value would need a fit of its own
        return False
    if any(name not in ("sweep", "from", EACH) for name, _ in _markers_in(options, row)):
        return False
    return Staircase(values=tuple(default.get("sweep", ()))).suits(kind, "strength")


def _walk(
    options: dict[str, Any],
    row: Source,
    fill: Callable[[Keys, str, Source], Any],
    cases: dict[str, str] | None = None,
) -> Any:
    """The options, with each `from` and each choice replaced. Without `cases`, every case is visited."""

    def visit(value: Any, keys: Keys, source: Source) -> Any:
        if isinstance(value, list):
            return [visit(item, (*keys, i), source.at(i)) for i, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        name = next(iter(value)) if keys and len(value) == 1 else None
        if name not in markers():
            return {key: visit(item, (*keys, key), source.at(key)) for key, item in value.items()}
        inner = source.at(name).holding(value[name])
        if not name.startswith("by_"):
            return fill(keys, name, inner)
        if not isinstance(inner.data, dict):
            raise inner.error(f"expected a value for each {name[3:]}, as {{name: value}}")
        if cases is None:
            return [visit(item, keys, inner.at(key)) for key, item in inner.data.items()]
        typed = {str(key): key for key in inner.data}  # YAML reads a name such as 1984 as a number
        if cases[name] not in typed:
            given = ", ".join(f"'{key}'" for key in list(inner.data)[:10])
            raise inner.error(f"no value is given for '{cases[name]}', only for {given}")
        return visit(inner.data[typed[cases[name]]], keys, inner.at(typed[cases[name]]))

    return visit(options, (), row)


def _markers_in(options: dict[str, Any], row: Source) -> list[tuple[str, Source]]:
    """Each `from`, `each` and choice among the options, with what it holds."""
    found: list[tuple[str, Source]] = []
    _walk(options, row, lambda keys, name, source: found.append((name, source)))
    return found


def _expanded(row: RowSpec) -> list[RowSpec]:
    """A row for each combination of the values that its options list under `each`."""
    lists = dict(sorted(_each_lists(row.options, (), row.source), key=lambda found: _dotted(found[0])))
    if math.prod(map(len, lists.values())) > MAX_POINTS:
        raise row.source.error(f"`each` may make at most {MAX_POINTS:,} rows of one")
    rows = []
    for chosen in product(*lists.values()):
        options = deepcopy(row.options)
        for (*above, last), value in zip(lists, chosen, strict=True):
            holder: Any = options
            for key in above:
                holder = holder[key]
            holder[last] = value
        values = dict(zip(map(_dotted, lists), chosen, strict=True))
        name = "{} ({})".format(row.name, ", ".join(f"{path} {value}" for path, value in values.items()))
        rows.append(replace(row, name=name, options=options, point=CurvePoint(row.name, values)))
    return rows if lists else [row]


def _each_lists(value: Any, keys: Keys, source: Source) -> Iterator[tuple[Keys, list[Any]]]:
    if keys and isinstance(value, dict) and list(value) == [EACH]:
        if not isinstance(value[EACH], list) or not value[EACH]:
            raise source.at(EACH).error("expected a list of values, such as [0.2, 0.4]")
        yield keys, value[EACH]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _each_lists(item, (*keys, key), source.at(key))


def _check_spelling(source: Source, known: list[str]) -> None:
    written = source.data or {}
    if written.keys() & known:
        return
    for typed in written:
        if (hint := did_you_mean(typed, known, cutoff=0.74)).startswith("Did"):
            raise source.at(typed).error(f"unknown key '{typed}'. {hint}")


def _dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))
