"""The import linter compares siblings, so it would miss a circle through a package's own `__init__.py`."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_however_indirectly() -> None:
    """The graph includes imports inside functions and under TYPE_CHECKING. A `CycleError` names the modules."""
    graph = grimp.build_graph("towline", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "towline._worker.worker" in imports["towline"]  # which it imports in only those two ways
    TopologicalSorter(imports).prepare()


def test_a_program_loads_only_the_parts_that_it_names() -> None:
    program = """
import sys, towline
towline.Registry().task(lambda: None, name="any")
assert "towline._client" not in sys.modules
towline.Client, towline.Context
assert "towline._client" in sys.modules and "asyncio" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
