"""Kills the process at one call of one method."""

import inspect
import itertools
import os
import signal

from streamhmm.engine.engine import Engine
from streamhmm.mqtt import Link
from streamhmm.runner.runner import Runner
from streamhmm.store.database import Store

CLASSES = {each.__name__: each for each in (Engine, Runner, Link, Store)}


def arm(when, target, nth):
    """`when` is before or after, and `target` is Class.method."""
    owner, name = target.split(".")
    method, calls = getattr(CLASSES[owner], name), itertools.count(1)

    def passing(moment):
        if moment == when and next(calls) == int(nth):
            os.kill(os.getpid(), signal.SIGKILL)

    def plain(*arguments, **options):
        passing("before")
        result = method(*arguments, **options)
        passing("after")
        return result

    async def awaited(*arguments, **options):
        passing("before")
        result = await method(*arguments, **options)
        passing("after")
        return result

    setattr(CLASSES[owner], name, awaited if inspect.iscoroutinefunction(method) else plain)
