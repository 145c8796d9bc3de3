"""What a function's code can reach from its handler, read from the source.

A method is reached once its class and its name are both mentioned, and a `case` once its class is.
"""

import ast
from collections import defaultdict
from functools import cache

from scripts.build_layer import ROOT, SOURCES
from spotkeeper import aws
from spotkeeper.aws import services, table
from spotkeeper.capacity import providers, store
from spotkeeper.capacity.policy import steps
from spotkeeper.capacity.providers import autoscaling

CALLERS = (f"{aws.__name__}.", f"{providers.__name__}.")
# Their methods have common names, such as `get` and `close`, so these objects are known by their own.
RECEIVERS = {table.__name__: "table", store.__name__: "store", autoscaling.__name__: "provider"}
# Steps that are only previewed are never applied.
PREVIEWS = {(steps.__name__, steps.preview.__name__), (steps.__name__, "PRESSING")}


def path_of(module):
    path = (ROOT if module.startswith("functions.") else SOURCES) / module.replace(".", "/")
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def _tree(module):
    return ast.parse(path_of(module).read_text())


@cache
def _imports(module):
    """Each imported name, wherever it is imported, as its module and its name there (None for a module)."""
    return {
        alias.asname or alias.name: (
            (whole, None)
            if alias.name.islower() and path_of(whole := f"{node.module}.{alias.name}").exists()
            else (node.module, alias.name)
        )
        for node in ast.walk(_tree(module))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("spotkeeper")
        for alias in node.names
    }


def modules_of(function):
    found, waiting = set(), [f"functions.{function}.handler"]
    while waiting:
        if (module := waiting.pop()) not in found:
            found.add(module)
            waiting += [source for source, _ in _imports(module).values()]
    return found


def _pieces(module):
    """Each piece of code, with all that must be mentioned for it to run."""
    for node in _tree(module).body:
        if isinstance(node, ast.ClassDef):
            yield from (({(module, node.name)}, base) for base in node.bases)
            for member in node.body:
                named = isinstance(member, ast.FunctionDef) and not member.name.startswith("__")
                receiver = RECEIVERS.get(module) if named and member.name[0] != "_" else None
                yield {(module, node.name), *([(receiver, member.name)] if named else [])}, member
        elif isinstance(node, ast.FunctionDef):
            yield {(module, node.name)}, node
        elif isinstance(node, ast.Assign | ast.AnnAssign) and module.startswith("spotkeeper."):
            for target in ast.walk(node.targets[0] if isinstance(node, ast.Assign) else node.target):
                if isinstance(target, ast.Name):
                    yield {(module, target.id)}, node
        else:
            yield set(), node


def _meaning(module, node):
    imports = _imports(module)
    if isinstance(node, ast.Name):
        return [imports.get(node.id, (module, node.id))] if isinstance(node.ctx, ast.Load) else []
    receiver = getattr(node.value, "id", None) or getattr(node.value, "attr", "")
    source, name = imports.get(receiver, (None, ""))
    return [(source, node.attr)] if name is None else [(None, node.attr), (receiver.lstrip("_"), node.attr)]


def _classes(pattern):
    return [each.cls for each in ast.walk(pattern) if isinstance(each, ast.MatchClass)]


def aws_words(function):
    """The string literals of the reachable code that calls AWS, among which are the names of its calls."""
    mentioned, words, blocked = {(f"functions.{function}.handler", "handler")}, set(), defaultdict(list)
    waiting = [(needs, module, node) for module in modules_of(function) for needs, node in _pieces(module)]
    while waiting:
        needs, module, node = piece = waiting.pop()
        if missing := next(iter(needs - mentioned | needs & PREVIEWS), None):
            blocked[missing].append(piece)
            continue
        if isinstance(node, ast.match_case) and (classes := _classes(node.pattern)):
            ours = [key for each in classes for key in _meaning(module, each) if key[0] != module] or [None]
            arms = (node.guard or ast.Pass(), *node.body)
            waiting += [({key} - {None}, module, each) for key in ours for each in arms]
            continue
        if isinstance(node, ast.Constant) and module.startswith(CALLERS) and module != services.__name__:
            words.add(node.value)
        for key in _meaning(module, node) if isinstance(node, ast.Name | ast.Attribute) else ():
            mentioned.add(key)
            waiting += blocked.pop(key, [])
        waiting += [(set(), module, child) for child in ast.iter_child_nodes(node)]
    return words
