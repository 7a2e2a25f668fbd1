"""One decoder's inputs, laid out as the columns of its steps."""

from collections.abc import Mapping

from streamhmm.ingest.fields import Field
from streamhmm.ingest.readings import PayloadReader
from streamhmm.ingest.routes import Routes
from streamhmm.model.inputs import Input
from streamhmm.schema import located


class Plan:
    """`inputs` says what kind of reading each takes, in the order of the columns."""

    def __init__(self, routes: Routes, decoder: str, inputs: Mapping[str, Input]) -> None:
        self.settings, self.sources = routes.settings.decoders[decoder], routes.sources[decoder]
        self.name = decoder
        self.fields: dict[str, Field] = {}
        self.columns: list[Field] = []
        for name, input in inputs.items():
            with located(f"inputs.{name}"):
                self.fields[name] = Field(self.settings.inputs[name], input, len(self.columns))
            self.columns += [self.fields[name]] * input.width
        self.readers = {each.topic: PayloadReader(each, self.fields) for each in self.sources}
        self.availability = {  # the inputs that each topic speaks for
            topic: [
                n for n, each in self.settings.inputs.items() if topic in each.availability_topic
            ]
            for topic in routes.availability[decoder]
        }
        self.has_times = any(source.time_field for source in self.sources)
        self.needs_clock = self.has_times or self.settings.tick is not None
