"""A payload format is one file."""

import sys

import pytest

from streamhmm import InputError, formats
from tests.support.engines import ABB, Rig

PAIRS = 'def parse(payload):\n    return dict(p.split("=") for p in payload.decode().split())\n'


def test_a_new_file_is_a_new_format(tmp_path, monkeypatch):
    (tmp_path / "pairs.py").write_text(PAIRS)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    try:
        rig = Rig(input='format = "Pairs"\nfield = "v"\nid_field = "n"')
        assert rig.send("v=a n=1", "v=b n=2").restart().send("v=b n=2", "n=3 v=b").beliefs() == ABB
    finally:
        sys.modules.pop("streamhmm.formats.pairs", None)


def test_an_unknown_format_is_refused():
    with pytest.raises(InputError, match="unknown format 'jsno'; did you mean 'json'"):
        Rig(input='format = "jsno"')
