import json
import random

import pytest

from streamhmm.errors import InputError
from streamhmm.formats.json import MAX_NESTING, parse


@pytest.mark.parametrize("depth", [MAX_NESTING - 1, MAX_NESTING, MAX_NESTING + 1])
def test_only_true_nesting_counts_towards_the_limit(depth):
    rng = random.Random(depth)

    def text():
        return "".join(rng.choices('[]{}"\\a', k=rng.randrange(6)))

    for _ in range(100):
        document = rng.choice([{}, [], {text(): text()}])
        for _ in range(depth - 1):
            document = rng.choice([[document], [text(), document, text()], {text(): document}])
        payload = json.dumps(document).encode()
        if depth <= MAX_NESTING:
            assert parse(payload) == document
        else:
            with pytest.raises(InputError, match="nested more than"):
                parse(payload)


def test_brackets_in_text_are_no_nesting():
    assert parse(b'"' + b"[" * 1000 + b'"') == "[" * 1000
