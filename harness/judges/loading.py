"""From a name, a path or inline settings to a judge or a writer."""

from pathlib import Path
from typing import Any

from harness.config import resources, templates
from harness.config.private_paths import public
from harness.config.source import Source
from harness.errors import did_you_mean
from harness.judges.judge import Judge, JudgeSettings, Writer, judge_kind
from harness.records import CRITERIA


def load_judge(source: Source) -> Judge | None:
    """None for `none`. No model or client loads until the first answer is scored."""
    if is_no_judge(source.data):
        return None
    own = definition_of(source)
    settings = _settings(own, source.folder)
    identity = settings.identity()
    default_name = Path(source.data).name if own is not source else identity.get("model", settings.kind)
    agreement = settings.measured_agreement()
    name = settings.name or str(default_name).removesuffix(".yaml").removesuffix(".yml")
    return Judge(
        name=name,
        scorers=settings.scorers(),
        identity={"kind": settings.kind, **identity},
        agreement=agreement.model_dump() if agreement else None,
        config=_config(name, settings, own.file, source.folder),
    )


def is_no_judge(value: Any) -> bool:
    return str(value).casefold() == "none"  # YAML's null too


def load_writer(source: Source) -> Writer:
    settings = _settings(definition_of(source), source.folder)
    with source.blamed():
        return settings.writer()


def _config(name: str, settings: JudgeSettings, file: Path | None, project: Path) -> str | dict[str, Any]:
    """A built-in judge's name, or else the settings, with the text of each rubric that is not built in."""
    config = settings.model_dump(mode="json", exclude_unset=True)
    rubrics = {
        criterion: text
        for criterion, text in config.pop("rubrics", {}).items()
        if criterion not in CRITERIA or text != templates.load(criterion, resources.BUILTIN / "prompts")
    }
    if file and file.parent == resources.BUILTIN / "judges" and not rubrics:
        return file.stem
    config = public(config, project) | {"name": name}
    return config | {"rubrics": rubrics} if rubrics else config


def definition_of(source: Source) -> Source:
    """Where the judge's settings are written: here, or in the file that is named here."""
    if isinstance(source.data, dict):
        return source
    if not isinstance(source.data, str):
        raise source.error("expected a judge's name, a YAML file, or settings such as {url: ..., model: ...}")
    known = resources.available("judges", source.folder)
    if source.data in known:
        return Source.read(known[source.data])
    path = source.folder / Path(source.data).expanduser()
    if path.is_file():
        return Source.read(path)
    if path.suffix in (".yaml", ".yml"):
        raise source.error(resources.missing(path))
    raise source.error(f"there is no judge '{source.data}'. {did_you_mean(source.data, [*known, 'none'])}")


def _settings(source: Source, project: Path) -> JudgeSettings:
    if not isinstance(source.data, dict):
        raise source.error("expected a judge's settings, such as {url: ..., model: ...}")
    is_chat_model = (
        "model" in source.data and source.data.keys() <= judge_kind.find("model").model_fields.keys()
    )
    data = {"kind": "model" if is_chat_model else "endpoint", **source.data}
    with source.at("kind").blamed():
        kind = judge_kind.find(data["kind"])
    if "rubrics" in kind.model_fields:
        data["rubrics"] = _find_rubrics(data.get("rubrics") or {}, source.folder, project)
    return source.parse(kind, data)


def _find_rubrics(given: Any, beside: Path, project: Path) -> Any:
    """A rubric's name is looked up in the project's prompts/, wherever the judge's own file lies."""
    if not isinstance(given, dict):
        return given
    known = resources.available("prompts", project, templates.SUFFIXES)
    paths = {name: str(path) for stem, path in known.items() for name in (stem, path.name)}
    return {
        criterion: paths.get(name, name) if name in list(paths) and not (beside / name).is_file() else name
        for criterion, name in ({criterion: criterion for criterion in CRITERIA} | given).items()
    }
