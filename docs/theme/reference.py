"""An MkDocs hook that completes reference.md from each op's declaration and docstring."""

import inspect
import re
from collections import defaultdict

import xops
from xops import ArraySpec

# The arguments of each op's worked example, by parameter name. A tuple is the shape of an array.
EXAMPLE = {
    "x": (None, 5, 6),
    "b": (6,),
    "k": 2,
    "n": (6,),
    "q": [0.25, 0.75],
    "axis": 1,
    "indices": (3, 2),
    "partitions": (3, 2),
    "data": (3, 2, 6),
    "size": 10,
    "window": 3,
    "num_partitions": 2,
}
DTYPES = ("float32", "float64", "float16", "int16", "uint8", "bool", "complex64", "datetime64[s]")


def on_page_markdown(markdown, page, **_):
    return f"{markdown}\n{reference()}" if page.file.src_uri == "reference.md" else markdown


def reference():
    ops = sorted(map(xops.get_op, xops.list_ops()), key=place_in_source)
    public = {name: getattr(xops, name) for name in xops.__all__ if name not in xops.list_ops()}
    public |= {f"nd4j.{name}": getattr(xops.nd4j, name) for name in xops.nd4j.__all__}
    sections = [
        "## Ops",
        *(f"{entry(op.name, op.function)}\n\n{declaration(op)}" for op in ops),
        "## Other functions",
        *(entry(name, one) for name, one in public.items() if inspect.isfunction(one)),
        "## Classes",
        *(entry(name, one) for name, one in public.items() if inspect.isclass(one)),
    ]
    return "\n\n".join(sections)


def place_in_source(op):
    return op.function.__module__, op.function.__code__.co_firstlineno


def entry(name, thing):
    """A heading, the signature or the base classes, and the docstring."""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        usage = f"class xops.{name}({', '.join(base.__name__ for base in thing.__bases__)})"
    else:
        parameters = inspect.signature(thing).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        usage = f"xops.{name}{inspect.Signature(bare)}"
    return f"### {name}\n\n```python\n{usage}\n```\n\n{as_markdown(inspect.getdoc(thing))}"


def as_markdown(docstring):
    """Turn numpydoc's sections into bold titles, each over a list or a code block."""
    summary, *rest = re.split(r"^(\w[\w ]*)\n-+\n", docstring, flags=re.MULTILINE)
    sections = [summary]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            body = f"```pycon\n{body.strip()}\n```"
        elif title != "Notes":
            items = re.findall(r"^(\S.*)((?:\n(?: .*)?)*)", body, flags=re.MULTILINE)
            body = "\n".join(as_item(title, head, text) for head, text in items)
        sections.append(f"**{title}**\n\n{body}")
    return "\n\n".join(section.strip() for section in sections)


def as_item(section, head, text):
    name, _, detail = head.partition(" : ")
    if detail and section != "See Also":
        detail = f"({detail})"
    return " ".join(["-", f"`{name}`", *detail.split(), *text.split()])


def declaration(op):
    """A table of what the op declares. Its rules are shown at work, through `infer`."""
    main = next(name for name, declared in op.inputs.items() if not declared.index_like)
    dtypes = [dtype for dtype in DTYPES if dtype in op.inputs[main].dtypes]
    arguments = example(op, main, dtypes[0])
    call = ", ".join(f"{name}={shown(value)}" for name, value in arguments.items())
    rows = {
        "Synonyms": ", ".join(f"`{name}`" for name in op.synonyms) or "none",
        **{f"Dtypes of `{name}`": declared.dtypes for name, declared in op.inputs.items()},
        "Result's dtype": dtype_rule(op, main, dtypes),
        "For example": f"`{call}` gives `{shown(xops.infer(op.name, **arguments))}`",
    }
    lines = (f"| {title} | {text} |" for title, text in rows.items())
    return "\n".join(["| Declaration | |", "|---|---|", *lines])


def dtype_rule(op, main, dtypes):
    changed = defaultdict(list)
    for dtype in dtypes:
        spec = xops.infer(op.name, **example(op, main, dtype))
        if (result := (spec[0] if isinstance(spec, list | tuple) else spec).dtype) != dtype:
            changed[result].append(dtype)
    but = (
        f"; by default {to} for {', '.join(given)} and the like" for to, given in changed.items()
    )
    return f"That of `{main}`{''.join(but)}"


def example(op, main, dtype):
    """Arguments for `infer`, with the input `main` of this dtype."""
    arguments = {}
    for name in inspect.signature(op.function).parameters:
        declared = op.inputs.get(name)
        if declared and not declared.optional:
            allowed = next(one for one in ("int32", *DTYPES) if one in declared.dtypes)
            is_data = name == main or name in op.derivatives
            shape = EXAMPLE.get(name, EXAMPLE["x"])
            if op.dims and name == op.dims.queries:
                shape, is_data = (1, 2, 6), name != "q"
            spec = ArraySpec(shape, dtype if is_data else allowed)
            arguments[name] = [spec] if declared.many else spec
        elif name in EXAMPLE and not (name == "window" and "by" in op.inputs):
            arguments[name] = EXAMPLE[name]
    return arguments


def shown(value):
    if isinstance(value, list) or hasattr(value, "_fields"):
        return f"[{', '.join(map(shown, value))}]"
    return f"{value.dtype}{value.shape}" if isinstance(value, ArraySpec) else repr(value)
