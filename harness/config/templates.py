"""Jinja templates. They run in a sandbox, and the values put into them stay text."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

from jinja2 import StrictUndefined, Template, TemplateError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import AfterValidator, ValidationInfo

from harness.config import resources
from harness.config.base import folder_of, problem
from harness.config.utf8 import read_utf8
from harness.errors import SteerboardError, did_you_mean

SUFFIXES = (".j2", ".jinja")
_SANDBOX = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


@cache
def _compiled(source: str) -> Template:
    return _SANDBOX.from_string(source)


def render(source: str, **values: Any) -> str:
    try:
        return _compiled(source).render(**values).strip()
    except TemplateError as error:
        raise SteerboardError(
            f"the template {source[:40]!r} failed: {error}. It may use: {', '.join(values)}."
        ) from None


@cache
def check_variables(source: str, known: tuple[str, ...]) -> str:
    if unknown := meta.find_undeclared_variables(_SANDBOX.parse(source)) - set(known):
        name = min(unknown)
        raise problem(f"the template has the unknown variable '{name}'. {did_you_mean(name, known)}")
    return source


def load(name: str, folder: Path) -> str:
    """The source of a template, given its name in prompts/ or its path."""
    known = resources.available("prompts", folder, SUFFIXES)
    path = folder / name if (folder / name).is_file() else known.get(Path(name).stem)
    if path is None:
        raise SteerboardError(f"there is no template '{name}'. {did_you_mean(Path(name).stem, known)}")
    return read_utf8(path)


def _source(value: str, info: ValidationInfo) -> str:
    is_inline = "{" in value or (len(value.split()) > 1 and not value.endswith(SUFFIXES))
    try:
        source = value if is_inline else load(value, folder_of(info))
        _compiled(source)
    except (SteerboardError, TemplateError) as error:
        raise problem(str(error)) from None
    return source


# Written as a name in prompts/, a path or the template itself; held as its source.
TemplateSource = Annotated[str, AfterValidator(_source)]
