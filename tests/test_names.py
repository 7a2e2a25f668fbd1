"""A class's name says which class is meant."""

import ast
from collections import Counter

from tests.support.needs import ROOT


def test_no_class_name_is_used_twice():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "streamhmm").rglob("*.py")]
    names = Counter(n.name for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
