"""Write docs/api.md from the signatures and Google-style docstrings of everything that `salto` exports.

Run it as `python scripts/generate_api_reference.py`. griffe parses the source, so nothing is imported.
"""

from pathlib import Path

import griffe

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
PAGE_PATH = REPOSITORY_ROOT / "docs" / "api.md"

# An export belongs to the first topic that lists a prefix of its module's path, relative to the package.
_TOPICS = {
    "Training and prediction": ("api.training", "api.model"),
    "Inference and sensor placement": ("api", "inference", "parameters", "observation"),
    "Reading data": ("io",),
    "Systems, grids and sources": ("dynamics", "domain", "sources"),
    "Plugins": ("lift", "registry", "conformance"),
    "Errors and progress": ("errors", "runtime"),
}
_LIBRARY_CONSTRUCTED_CLASSES = {"Context", "Estimate", "Model", "Placement", "Posterior"}
_MAX_SIGNATURE_LENGTH = 100
_INTRODUCTION = """\
# Python API

This page describes every name that `salto` exports. Submodules are private. It is generated from the docstrings by
`python scripts/generate_api_reference.py`, so edit those and not this file."""


def load_exports() -> list[griffe.Object]:
    """Load the objects that `salto/__init__.pyi` re-exports."""
    package = griffe.load("salto", search_paths=[REPOSITORY_ROOT], docstring_parser="google", allow_inspection=False)
    stub_path = REPOSITORY_ROOT / "salto" / "__init__.pyi"
    stub = griffe.visit("salto", stub_path, stub_path.read_text(encoding="utf-8"))
    return [package[name].final_target for name in stub.imports]


def get_public_members(cls: griffe.Class) -> list[griffe.Object]:
    """Return the public methods and properties of a class, and of those of its bases that are not exported.

    An override without a docstring is left out, since its base describes it.
    """
    owners = [*(base for base in cls.mro() if base.name not in cls.package.members), cls]
    members = {name: member for owner in owners for name, member in owner.members.items()}
    return [
        member
        for name, member in members.items()
        if not name.startswith("_")
        and (member.is_function or "property" in member.labels)
        and (member.docstring or not any(name in base.members for base in member.parent.mro()))
    ]


def get_parameters(definition: griffe.Function | griffe.Class) -> list[griffe.Parameter]:
    """Return the parameters that a caller passes."""
    return [parameter for parameter in definition.parameters if parameter.name not in ("self", "cls")]


def get_described_names(definition: griffe.Object) -> set[str]:
    """Return the names in the docstring's `Args` and `Attributes` sections."""
    sections = definition.docstring.parse(warnings=False) if definition.docstring else []
    return {item.name for section in sections if section.kind in ("parameters", "attributes") for item in section.value}


def has_public_signature(definition: griffe.Object) -> bool:
    """Return whether users call this object: it is a function, or a class that they construct with arguments."""
    if definition.is_class:
        return definition.name not in _LIBRARY_CONSTRUCTED_CLASSES and bool(get_parameters(definition))
    return definition.is_function


def format_signature(definition: griffe.Function | griffe.Class) -> str:
    parts = []
    for parameter in get_parameters(definition):
        if parameter.kind == griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        default = "" if parameter.default is None else f" = {parameter.default}"
        if default.startswith(" = _"):  # a private name tells the reader nothing
            default = " = ..."
        parts.append(f"{parameter.name}: {parameter.annotation}{default}")
    result = f" -> {definition.returns}" if definition.is_function else ""
    signature = f"{definition.name}({', '.join(parts)}){result}"
    if len(signature) > _MAX_SIGNATURE_LENGTH:
        signature = f"{definition.name}(\n{''.join(f'    {part},\n' for part in parts)}){result}"
    return f"```text\n{signature}\n```"


def format_docstring(definition: griffe.Object) -> list[str]:
    blocks = []
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    for section in definition.docstring.parse(**options) if definition.docstring else []:
        match section.kind:
            case "text":
                blocks.append(section.value)
            case "parameters" | "attributes":
                rows = [(f"`{item.name}`", " ".join(item.description.split())) for item in section.value]
                blocks.append(format_table((section.kind.value.removesuffix("s"), "description"), rows))
            case "returns":
                blocks.append(f"**Returns:** {section.value[0].description}")
            case "raises":
                blocks += [f"**Raises `{item.annotation}`:** {item.description}" for item in section.value]
            case _:
                raise ValueError(f"The docstring of {definition.path} has an unsupported {section.kind.value} section.")
    return blocks


def format_table(header: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = [f"| {first} | {second.replace('|', r'\|')} |" for first, second in (header, *rows)]
    return "\n".join([lines[0], "|---|---|", *lines[1:]])


def format_export(export: griffe.Object) -> list[str]:
    blocks = [f"### `{export.name}`"]
    if has_public_signature(export):
        blocks.append(format_signature(export))
    blocks += format_docstring(export)
    members = get_public_members(export) if export.is_class else []
    if properties := [member for member in members if member.is_attribute]:
        rows = [(f"`{member.name}`", " ".join(" ".join(format_docstring(member)).split())) for member in properties]
        blocks.append(format_table(("property", "description"), rows))
    for method in (member for member in members if member.is_function):
        suffix = " (abstract)" if "abstractmethod" in method.labels else ""
        blocks += [f"#### `{export.name}.{method.name}`{suffix}", format_signature(method), *format_docstring(method)]
    return blocks


def build_page() -> str:
    topics: dict[str, list[griffe.Object]] = {topic: [] for topic in _TOPICS}
    for export in sorted(load_exports(), key=lambda export: (not export.is_function, export.name)):
        module_path = export.module.path.removeprefix("salto.")
        topics[next(topic for topic, prefixes in _TOPICS.items() if module_path.startswith(prefixes))].append(export)
    index = [
        (topic, ", ".join(f"[`{export.name}`](#{export.name.lower()})" for export in exports))
        for topic, exports in topics.items()
    ]
    blocks = [_INTRODUCTION, format_table(("topic", "names"), index)]
    for topic, exports in topics.items():
        blocks += [f"## {topic}", *(block for export in exports for block in format_export(export))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(build_page(), encoding="utf-8")
