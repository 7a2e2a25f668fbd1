import os
import re
import shlex
import subprocess
import sysconfig

import pytest

from streamhmm.cli.main import main
from tests.support.commands import invoke
from tests.support.needs import ROOT, program

PAGE = (ROOT / "docs/commands.md").read_text()
EXAMPLES = re.findall(r"^streamhmm ([^|\n]+)", PAGE, re.MULTILINE)


def test_the_table_has_every_command():
    listed = re.findall(r"^\| \[?`(?!streamhmm)([a-z-]+)", PAGE.partition("\n## ")[0], re.MULTILINE)
    assert sorted(listed) == sorted(main.list_commands(None))


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_is_understood(example, monkeypatch):
    monkeypatch.chdir(ROOT)
    name, *arguments = shlex.split(example)
    assert main.get_command(None, name).make_context(name, [*arguments]).params
    if name == "explain":
        assert "Best path" in invoke(name, *arguments).stdout


@pytest.mark.parametrize(
    ("words", "offered"), [("re", ["record", "replay"]), ("replay --sp", ["--speed"])]
)
def test_completion_in_bash(words, offered):
    setup = re.search(r"^eval .*bash_source.*", PAGE, re.MULTILINE)[0]
    script = f"""{setup}
        COMP_WORDS=(streamhmm {words}); COMP_CWORD={len(words.split())}
        _streamhmm_completion streamhmm; echo "${{COMPREPLY[@]}}"
    """
    path = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    printed = subprocess.check_output([program("bash"), "-c", script], env=os.environ | path)
    assert printed.decode().split() == offered
