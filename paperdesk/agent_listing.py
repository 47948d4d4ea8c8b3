"""What `agents` shows: the installed agents, and one agent's parameters with their meanings."""

import ast
import inspect
import re
import textwrap
import tokenize
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from io import StringIO
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PydanticUserError
from pydantic_core import to_jsonable_python

from .agent import Agent, LearningAgent
from .secrets import declared_secrets, without_secrets

_FOR_TOOLS = re.compile(r"#\s*(noqa|pyright:|type:|fmt:).*")
_KINDS = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "string": "text",
    "null": "none",
    "object": "a table",
}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}


def list_agents() -> list[dict[str, str]]:
    """Return each installed agent's name and summary. The agents are not imported, since some load torch."""
    points = sorted(entry_points(group="paperdesk.agents"), key=lambda point: point.name)
    return [{"name": point.name, "summary": _first_paragraph(_docstring_in_source(point))} for point in points]


def describe_agent(agent: str | type[Agent]) -> dict[str, Any]:
    """Return an agent's summary, presets and parameters, each with its default, allowed values and meaning."""
    from .loading import agent_class, short_name

    agent_cls = agent_class(agent)
    params_cls, learns = agent_cls.Params, issubclass(agent_cls, LearningAgent)
    free = getattr(params_cls, "free", ())

    def printable(values: Mapping[str, Any]) -> dict[str, Any]:
        return without_secrets(to_jsonable_python(values, fallback=str), declared_secrets(params_cls))

    fields, meanings, schema = params_cls.model_fields, _meanings(params_cls), _schema(params_cls)
    optional = {name: field for name, field in fields.items() if not field.is_required()}
    defaults = printable(
        {name: field.get_default(call_default_factory=True, validated_data={}) for name, field in optional.items()}
    )
    allowed = {name: _allowed(part, schema.get("$defs", {})) for name, part in schema.get("properties", {}).items()}
    allowed["preset"] = _alternatives(["default", *params_cls.presets])
    parameters = [
        {
            "name": name,
            "default": defaults.get(name),
            "required": name not in optional,
            "allowed": allowed.get(name, ""),
            "meaning": meanings.get(name, ""),
            "needs_training": learns and name not in free,
        }
        for name in dict.fromkeys([*meanings, *fields])
        if name in fields and (name != "preset" or params_cls.presets)
    ]
    return {
        "name": short_name(agent),
        "summary": _first_paragraph(agent_cls.__doc__),
        "learns": learns,
        "parameters": parameters,
        "presets": {name: printable(values) for name, values in params_cls.presets.items()},
    }


def _first_paragraph(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())


def _docstring_in_source(point: EntryPoint) -> str | None:
    with suppress(Exception):  # a broken package is still listed, and naming its agent tells what is wrong
        spec = find_spec(point.module)
        for node in ast.parse(Path(str(spec and spec.origin)).read_bytes()).body:
            if isinstance(node, ast.ClassDef) and node.name == point.attr:
                return ast.get_docstring(node)
    return None


def _meanings(params_cls: type[BaseModel]) -> dict[str, str]:
    """Return each parameter's meaning, those of the class first. One that is declared again may inherit its meaning."""
    meanings: dict[str, str] = {}
    for base in params_cls.__mro__:
        if issubclass(base, BaseModel) and base is not BaseModel:
            comments = _comments(base)
            for name in inspect.get_annotations(base):
                field = base.model_fields.get(name)
                meanings[name] = meanings.get(name) or (field and field.description) or comments.get(name, "")
    return meanings


def _comments(cls: type) -> dict[str, str]:
    """Return for each annotated name in a class the comment that ends its line, or else the docstring below it."""
    try:
        source = textwrap.dedent(inspect.getsource(cls))
        definition: Any = ast.parse(source).body[0]
    except (OSError, TypeError, SyntaxError):  # a notebook's class has no file
        return {}
    tokens = tokenize.generate_tokens(StringIO(source).readline)
    by_line = {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}
    comments = {}
    for node, following in pairwise([*definition.body, None]):
        if isinstance(node, ast.AnnAssign):
            comment = _FOR_TOOLS.sub("", by_line.get(node.end_lineno or 0, "")).strip("# ")
            below = following.value if isinstance(following, ast.Expr) else None
            docstring = str(below.value) if isinstance(below, ast.Constant) else ""
            comments[ast.unparse(node.target)] = comment or _first_paragraph(docstring)
    return comments


def _schema(params_cls: type[BaseModel]) -> dict[str, Any]:
    try:
        return params_cls.model_json_schema(by_alias=False)
    except PydanticUserError:  # a parameter's type has no JSON form
        return {}


def _allowed(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    """Return a phrase for the values that a JSON schema allows."""
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    if "anyOf" in schema:
        return ", or ".join(_allowed(part, definitions) for part in schema["anyOf"])
    if "enum" in schema or "const" in schema:
        return _alternatives(list(map(str, schema.get("enum") or [schema["const"]])))
    if schema.get("type") == "array":
        count = f"{len(schema['prefixItems'])} " if "prefixItems" in schema else ""
        item = schema["prefixItems"][0] if count else schema.get("items", {})
        return f"a list of {count}values, each {_allowed(item, definitions)}"
    if schema.get("format") in ("path", "date"):
        return f"a {schema['format']}"
    bounds = [f"{word} {schema[key]:,.12g}" for key, word in _BOUNDS.items() if key in schema]
    steps = [f"in steps of {schema['multipleOf']:g}"] if "multipleOf" in schema else []
    phrase = " ".join([_KINDS.get(schema.get("type", ""), "any value"), " and ".join(bounds), *steps])
    return re.sub(r"(from \S+) and up to", r"\1 to", phrase).strip()


def _alternatives(words: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
