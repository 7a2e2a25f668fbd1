"""The examples and links in the README and the docs."""

import re
import tomllib

import msgspec
import pytest

from streamhmm import Model
from streamhmm.config.broker import BrokerConfig
from streamhmm.config.decoder import DecoderConfig, InputConfig
from streamhmm.config.service import Config, ServiceConfig
from streamhmm.protocol import results
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    having = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", having, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "config").symlink_to(ROOT / "config")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in blocks(page, "python"):
        exec(compile(example, page.name, "exec"), names)


@pages_with("toml")
def test_toml_examples_are_valid(page):
    for example in map(tomllib.loads, blocks(page, "toml")):
        if {"states", "emissions"} <= example.keys():
            assert Model.from_table(example).states
        elif any("model" in decoder for decoder in example.get("decoders", {}).values()):
            assert Config.model_validate(example).decoders


def test_the_example_payloads_are_those_that_we_publish():
    kinds = [results.Estimate, results.State, results.Path, results.Anomaly, results.Error]
    for example, kind in zip(blocks(ROOT / "docs/topics.md", "json"), kinds, strict=True):
        published = results.encode(msgspec.json.decode(example, type=kind))
        assert msgspec.json.decode(published) == msgspec.json.decode(example)


def test_every_config_key_is_documented():
    text = (ROOT / "docs/config.md").read_text()
    keys = [*BrokerConfig.model_fields, *ServiceConfig.model_fields, *InputConfig.model_fields]
    keys += DecoderConfig.model_fields.keys() - {"inputs"}
    assert [key for key in keys if not re.search(rf"`{key}[`.]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
