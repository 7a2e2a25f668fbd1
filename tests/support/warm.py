"""What a forked daemon finds loaded: the service, and the kernels for the tests' two models."""

import streamhmm.web.server  # noqa: F401
from streamhmm.service.main import warm_up
from tests.support.engines import M, config_text, setup_of
from tests.support.traffic import MODEL

for model in (M, MODEL):
    warm_up(setup_of(config_text(), model))
