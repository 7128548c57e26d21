import ast
from pathlib import Path

import machines
from tests.targets.site import TARGETS


def test_no_decision_looks_at_the_targets_name():
    def knows_targets(path):
        for node in ast.walk(ast.parse(path.read_text())):
            compared = ast.walk(node) if isinstance(node, ast.Compare | ast.MatchValue) else ()
            named = any(isinstance(part, ast.Constant) and part.value in TARGETS for part in compared)
            if named or (isinstance(node, ast.Attribute) and node.attr == "target"):
                return True
        return False

    # The policy model names them to validate its fields.
    assert [path.name for path in Path(machines.__path__[0]).glob("*.py") if knows_targets(path)] == ["policy.py"]
