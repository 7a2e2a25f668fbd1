"""A real aedes, the broker of Node-RED, on a loopback port."""

from tests.support.brokers import Broker
from tests.support.needs import program

_SCRIPT = """
import(require.resolve("aedes")).then(async ({ Aedes }) => {
  const broker = await Aedes.createBroker();
  broker.on("clientError", (client, error) => console.log(client.id, error.message));
  require("net")
    .createServer({ noDelay: true }, broker.handle)
    .listen(process.argv[1], "127.0.0.1", () => console.log("listening"));
});
"""


class Aedes(Broker):
    def __init__(self):
        self._program = program("node-with-aedes")
        super().__init__()

    def start(self):
        self._run([self._program, "-e", _SCRIPT, str(self.plain_port)], "^listening")
