"""Which decoders are spread, which topics are refused, and how leases are shared."""

import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from streamhmm.cli.main import main
from streamhmm.cluster.layout import Layout
from streamhmm.cluster.leases import LeaseTable, Member, fair_share
from streamhmm.config.service import Config
from streamhmm.errors import InputError
from tests.support.engines import M, config_text, setup_of
from tests.support.needs import ROOT, program


def layout_of(*topics, input="", decoder=""):
    text = "[cluster]\n" + config_text(topic=topics[0], input=input, decoder=decoder)
    for name, topic in zip("ef", topics[1:], strict=False):
        text += f'[decoders.{name}]\nmodel = "model.toml"\ninputs.x.topic = "{topic}"\n'
    return Layout(Config.model_validate(tomllib.loads(text)), setup_of(text))


@pytest.mark.parametrize(
    ("topics", "whole"),
    [
        (["s/{stream}", "s/{stream}", "t/+/{stream}/#"], ""),
        (["s/{stream}/a", "s/{stream}/+", "{stream}/temperature"], ""),
        (["v1.2/{stream}", "v1/2/{stream}"], ""),
        (["s/one", "t/{stream}"], "d"),
        (["s/{stream}", "s/one", "t/{stream}"], "de"),
        (["s/{stream}/+", "s/+/{stream}"], "de"),
        (["s/a/{stream}", "s/#"], "de"),
    ],
)
def test_a_decoder_is_spread_only_if_one_level_names_its_streams(topics, whole):
    assert "".join(sorted(layout_of(*topics).whole)) == whole


def test_shared_availability_keeps_a_decoder_whole_and_those_that_share_its_topics():
    parts = {"decoder": 'tick = "1s"', "input": 'hold = "1s"\navailability_topic = "bridge"'}
    assert sorted(layout_of("s/{stream}", "s/{stream}", "t/{stream}", **parts).whole) == ["d", "e"]


@pytest.mark.parametrize(
    ("topic", "cause"),
    [
        ("#", "NATS's own"),
        ("+/{stream}", "NATS's own"),
        ("$SYS/{stream}", "NATS's own"),
        ("{stream}/status", "also matches streamhmm/status"),
        ("+/+/{stream}/state", "also matches streamhmm/d/"),
        ("living room/{stream}", "no space"),
        ("a/*/{stream}", "no level that is"),
    ],
)
def test_topics_that_cannot_be_mapped_are_refused(topic, cause):
    with pytest.raises(InputError, match=cause):
        layout_of(topic)


@pytest.mark.parametrize(
    ("table", "status", "words"),
    [
        ("[cluster]\npartitions = 8", 0, '"s.*": "$MQTT.msgs.{{partition(8,1)}}.'),
        ("", 2, "no [cluster] table"),
        ('[cluster]\nnats = ["nats://me:hunter/2@host"]', 2, "cluster.nats.0: should look like"),
        ('[cluster]\nnats = ["me:hunter@host"]', 2, "cluster.nats.0: should look like"),
    ],
)
def test_the_command(tmp_path, table, status, words):
    (tmp_path / "model.toml").write_text(M)
    (tmp_path / "c.toml").write_text(f"{table}\n{config_text()}")
    result = CliRunner().invoke(main, ["cluster-config", str(tmp_path / "c.toml")])
    assert (result.exit_code, words in result.output) == (status, True), result.output
    assert "hunter" not in result.output


@pytest.mark.parametrize(
    ("topic", "status", "words"),
    [("v1 2/{stream}", 2, "no space"), ("s/one", 0, "not spread over partitions")],
)
def test_check_says_what_a_cluster_makes_of_the_topics(tmp_path, topic, status, words):
    (tmp_path / "model.toml").write_text(M)
    (tmp_path / "c.toml").write_text(f"[cluster]\n{config_text(topic=topic)}")
    result = CliRunner().invoke(main, ["check", str(tmp_path / "c.toml")])
    assert (result.exit_code, words in result.output) == (status, True), result.output


@pytest.mark.parametrize("partitions", [1, 5, 16])
def test_leases_settle_evenly_and_never_overlap(partitions):
    table = LeaseTable(partitions)
    for names in ["c", "ca", "cab", "cabde", "abde", "e"]:
        table.workers = {name: table.workers.get(name, Member(0, [])) for name in names}
        for name in names * 3:
            member = table.workers[name]
            member.partitions = fair_share(table, name, member.partitions)
            held = [each for other in table.workers.values() for each in other.partitions]
            assert len(held) == len(set(held))
        counts = [len(member.partitions) for member in table.workers.values()]
        assert sum(counts) == partitions and max(counts) - min(counts) <= 1


def test_the_shipped_server_config_is_valid_and_its_mappings_are_current():
    folder = ROOT / "deploy/cluster"
    printed = CliRunner().invoke(main, ["cluster-config", str(folder / "service.toml")]).stdout
    assert printed == (folder / "mappings.conf").read_text()
    routes = {f"ROUTE_{n}": f'"nats://route:p1@127.0.0.1:{n + 1}"' for n in range(3)}
    check = [program("nats-server"), "-t", "--config", folder / "nats.conf"]
    subprocess.run(check, env=routes | {"SERVER_NAME": "nats-0", "NATS_PASSWORD": "p1"}, check=True)
