"""A partition's runner on a real server, with no worker around it."""

from contextlib import asynccontextmanager

from streamhmm.cluster import servers
from streamhmm.cluster.journal import PartitionJournal
from streamhmm.cluster.partition import LogTransport
from streamhmm.config.broker import BrokerConfig
from streamhmm.config.service import Config
from streamhmm.runner.runner import Runner
from streamhmm.runner.service_state import ServiceState


@asynccontextmanager
async def connected(cluster):
    cluster.client()  # which makes the server create its log
    client = await servers.connect(f"nats://127.0.0.1:{cluster.servers[0].port}", BrokerConfig())
    await servers.provide(client, 1)
    yield client
    await client.close()


async def partition_runner(client, setup):
    transport, service = LogTransport(0), ServiceState(Config.model_construct(), setup)
    await (runner := Runner(transport, PartitionJournal(client, 0), service)).recover()
    return runner, transport
