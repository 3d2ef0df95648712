"""Rules about the source's shape that the import linter cannot state."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp

SOURCE = Path(__file__).parents[1] / "server" / "seqserve"


def test_there_is_no_import_circle_even_for_types():
    graph = grimp.build_graph("seqserve", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300


def test_a_name_belongs_to_one_class():
    files_by_name = defaultdict(list)
    for path in SOURCE.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                files_by_name[node.name].append(str(path.relative_to(SOURCE)))
    assert "Predictor" in files_by_name
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}
