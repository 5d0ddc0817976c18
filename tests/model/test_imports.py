"""The import linter compares siblings, so it would miss a circle through a package's own `__init__.py`."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_however_indirectly() -> None:
    """The graph includes imports inside functions and under TYPE_CHECKING. A `CycleError` names the modules."""
    graph = grimp.build_graph("towline", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "towline._worker.worker" in imports["towline"]  # which it imports in only those two ways
    TopologicalSorter(imports).prepare()
