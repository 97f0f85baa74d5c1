"""Imports run one way, and compiled code depends on nothing that Numba's cache would miss."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Each layer's modules or packages, and the layers directly beneath it.
LAYERS = {
    "base": ("__init__ checks caching kernels online storage shipped", ""),
    "model": ("model nonlinearity", "base"),
    "estimators": ("estimators", "model"),
    "mdp": ("mdp", "estimators"),
    "bandit": ("bandit", "estimators"),
    "rlhf": ("rlhf", "estimators"),
    "tasks": ("tasks cluster ledger provenance run_settings", "base"),
    "sweeps": ("sweeps plots", "mdp bandit rlhf tasks"),
    "baselines": ("baselines", "mdp"),
    "preferences": ("preferences", "rlhf"),
    "notebooks": ("chapter copies notebook_files manifests reproduce", "sweeps"),
    "commands": ("cli __main__", "baselines preferences notebooks"),
}
LAYER_OF = {part: layer for layer, (parts, _) in LAYERS.items() for part in parts.split()}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in sorted((ROOT / "mnlnb").rglob("*.py"))
}
KERNELS, COMPILERS = "mnlnb.kernels", {"compiled", "inlined", "summing"}


def imports(module):
    """(name, dotted path) for all that it imports from mnlnb, inside functions too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            found = [(alias.asname or "mnlnb", alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            found = [(a.asname or a.name, f"{node.module}.{a.name}") for a in node.names]
        else:
            continue
        yield from ((name, path) for name, path in found if path.split(".")[0] == "mnlnb")


def home(path):
    """The module that a dotted path is, or is a name in. A package's lazy names would hide it."""
    for module in path, path.rpartition(".")[0]:
        if module in TREES:
            return module
    raise AssertionError(f"import {path} from the module that defines it")


def layer_of(module):
    return LAYER_OF[module.split(".")[1]]


def reach(layer):
    return {layer}.union(*map(reach, LAYERS[layer][1].split()))


def test_no_imports_form_a_cycle():
    graph = {module: {home(path) for _, path in imports(module)} for module in TREES}
    assert set(TopologicalSorter(graph).static_order()) == set(TREES)  # a cycle raises


def test_a_module_imports_only_from_its_own_layer_and_those_beneath():
    assert {module.split(".")[1] for module in TREES} == set(LAYER_OF)
    breaches = [
        f"{module} imports {path}"
        for module in TREES
        for _, path in imports(module)
        if layer_of(home(path)) not in reach(layer_of(module))
    ]
    assert breaches == []


def test_a_kernel_uses_only_its_own_file_and_kernels_py():
    """Numba compiles callees and constants in, and would miss an edit to them in another file."""
    uses = [
        (module, function.name, name.id)
        for module, tree in TREES.items()
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        and COMPILERS & {ast.unparse(d).split(".")[-1] for d in function.decorator_list}
        for statement in function.body
        for name in ast.walk(statement)
        if isinstance(name, ast.Name)
    ]
    foreign = {m: {name for name, path in imports(m) if home(path) != KERNELS} for m in TREES}
    assert ("mnlnb.mdp.induction", "optimistic_induction", "choose") in uses
    assert [
        (module, kernel, name) for module, kernel, name in uses if name in foreign[module]
    ] == []


def test_only_kernels_py_compiles():
    """So the test above sees every kernel, and each one's cache holds that file's stamp."""
    users = {
        module
        for module, tree in TREES.items()
        for node in tree.body
        if isinstance(node, ast.Import | ast.ImportFrom) and "numba" in ast.unparse(node)
    }
    assert users == {KERNELS, "mnlnb.caching"}
