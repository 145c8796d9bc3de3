"""What a function's code can reach from its handler, read from the source."""

import ast
from functools import cache

from scripts.build_layer import ROOT

LAYER = ROOT / "layers" / "core"


def path_of(module):
    return ROOT / f"{module.replace('.', '/')}.py" if module.startswith("functions.") else _in_layer(module)


def _in_layer(module):
    return LAYER / f"{module.replace('.', '/')}.py"


@cache
def _tree(module):
    return ast.parse(path_of(module).read_text())


@cache
def _imports(module):
    """Each imported name, wherever it is imported, as its module and its name there (None for a module)."""
    return {
        alias.asname or alias.name: (
            (whole, None)
            if path_of(whole := f"{node.module}.{alias.name}").exists()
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


def _definitions(modules):
    """By module and name. A method outside aws/ is under None: any attribute of its name may mean it."""
    found = {}
    for module in modules:
        for node in _tree(module).body:
            if isinstance(node, ast.ClassDef):
                for member in node.body:
                    named = isinstance(member, ast.FunctionDef) and not member.name.startswith("__")
                    owner = module if module.startswith("spotkeeper.aws.") else None
                    key = (owner, member.name) if named else (module, node.name)
                    found.setdefault(key, []).append((module, member))
            else:
                name = node.name if isinstance(node, ast.FunctionDef) else "<module>"
                found.setdefault((module, name), []).append((module, node))
    return found


def _references(module, node):
    imports = _imports(module)
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    yield from (imports.get(name.id, (module, name.id)) for name in names if name.id not in bound)
    for each in ast.walk(node):
        if isinstance(each, ast.Attribute):
            receiver = getattr(each.value, "id", None) or getattr(each.value, "attr", "")
            # An object of aws/ goes by its module's name, as in `context.table`.
            own = module if receiver == "self" else f"spotkeeper.aws.{receiver.lstrip('_')}"
            source, _ = imports.get(receiver, (own, None))
            yield from ((source, each.attr), (None, each.attr))


def aws_words(function):
    """The string literals of the reachable code under aws/, among which are the names of its calls."""
    modules = modules_of(function)
    definitions = _definitions(modules)
    waiting = [(f"functions.{function}.handler", "handler"), *((module, "<module>") for module in modules)]
    words = set()
    while waiting:
        for module, node in definitions.pop(waiting.pop(), ()):
            waiting += _references(module, node)
            if module.startswith("spotkeeper.aws."):
                words |= {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
    return words
