"""Writes docs/api.md from the docstrings of the public names. `make api` runs it."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rackgym
import rackgym.sb3
from rackgym.envs.single import Env
from rackgym.envs.vector import VectorEnv

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

`make api` writes this page from the docstrings, and the tests run every example. They assume:

```python
import gymnasium as gym
import numpy as np
import torch

import rackgym.sb3
```

In a shape, K is the number of candidates, F that of their features and C that of the context's.
`choice_shape` is (K,), or (M, K) in an env that makes M choices at once.
"""
TOPICS = {
    "Training and evaluating": "train evaluate evaluate_suite load_run make_policy UserError",
    "Results": "Evaluation GridEvaluation Estimate Comparison",
    "What `gym.make` and `gym.make_vec` give": "Env VectorEnv",
    "Stable-Baselines3": " ".join(rackgym.sb3.__all__),
    "Adding an env": "register check_env Task Simulator Workload Episode Options Metric Policy "
    "Baseline",
}
NOT_PROMISED = {
    "Evaluation": "setup samples is_short_of_windows for_a_verdict pooled against_rival",
    "GridEvaluation": "settings level_jobs",
    "ScorerPolicy": "predict",
}
"""Members that only rackgym's own modules use."""
_LONGEST_LINE = 100


def public_names() -> dict[str, Any]:
    """Each one's object, by its full name."""
    modules = (rackgym, rackgym.sb3)
    named = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    return named | {f"{kind.__module__}.{kind.__name__}": kind for kind in (Env, VectorEnv)}


def page() -> str:
    """The whole text. A name that no topic lists comes last."""
    left = {name.rpartition(".")[2]: (name, each) for name, each in public_names().items()}
    topics = {title: [left.pop(name) for name in names.split()] for title, names in TOPICS.items()}
    topics |= {"More": list(left.values())} if left else {}
    contents = ["| Topic | Names |", "|---|---|"]
    parts = []
    for title, entries in topics.items():
        links = (f"[`{n.rpartition('.')[2]}`](#{n.replace('.', '').lower()})" for n, _ in entries)
        contents.append(f"| {title} | {', '.join(links)} |")
        parts += [f"## {title}", *(part for entry in entries for part in _entry(*entry))]
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(contents), *parts]) + "\n"


def _entry(name: str, thing: Any) -> Iterator[str]:
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(thing))).body
    yield f"### `{name}`"
    short = name.rpartition(".")[2]
    if isinstance(node, ast.FunctionDef):
        yield _code(_signature(short, node))
    for member in getattr(node, "body", []):
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            yield _code(_signature(short, member).removesuffix(" -> None"))
    for paragraph in inspect.cleandoc(thing.__doc__).split("\n\n"):
        yield _code(paragraph, "pycon") if paragraph.startswith(">>>") else paragraph
    hidden = NOT_PROMISED.get(short, "").split()
    if isinstance(node, ast.ClassDef) and (rows := list(_members(node, hidden))):
        yield "\n".join(["| Member | Meaning |", "|---|---|", *rows])


def _members(node: ast.ClassDef, hidden: list[str]) -> Iterator[str]:
    """A row for each field, and for each method that has a docstring."""
    for member, following in itertools.pairwise([*node.body, None]):
        if isinstance(member, ast.FunctionDef) and (meaning := ast.get_docstring(member)):
            name, marks = member.name, " ".join(map(ast.unparse, member.decorator_list))
            returned = ast.unparse(member.returns) if member.returns else ""
            shown = f"{name}: {returned}" if "property" in marks else _signature(name, member)
            meaning = "**A subclass provides it.** " * ("abstractmethod" in marks) + meaning
        elif isinstance(member, ast.AnnAssign | ast.Assign):
            shown = ast.unparse(member).partition(" = field(")[0]
            name = re.split(r"\W", shown)[0]
            is_explained = isinstance(following, ast.Expr)
            meaning = ast.literal_eval(following.value) if is_explained else ""
            if isinstance(member, ast.Assign) and not meaning:
                continue
        else:
            continue
        if not name.startswith("_") and name not in hidden:
            shown = re.sub(r"(?<=\()\s+|,\s+(?=\))", "", shown)
            yield f"| `{_cell(shown)}` | {_cell(meaning.partition('>>>')[0])} |"


def _signature(name: str, function: ast.FunctionDef) -> str:
    """As the source has it, less `self` and `cls`."""
    arguments, depth = [""], 0
    for character in re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args)):
        depth += (character in "[(") - (character in "])")
        if character == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += character
    arguments = [re.sub(r"(: .*?)=", r"\1 = ", each.strip(), count=1) for each in arguments]
    returned = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    line = f"{name}({', '.join(arguments)}){returned}"
    if len(line) <= _LONGEST_LINE:
        return line
    return f"{name}(\n" + "".join(f"    {each},\n" for each in arguments) + f"){returned}"


def _code(text: str, language: str = "text") -> str:
    return f"```{language}\n{text}\n```"


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


if __name__ == "__main__":
    PAGE.write_text(page())
