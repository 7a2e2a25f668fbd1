"""Changes subscriptions so that no message is lost or delivered twice.

New filters must be added before old ones go, and under MQTT 5 a broker may meanwhile send a copy
for each. Equal readings are common, so equality alone does not reveal a copy. Subscription
identifiers do, wherever in the broker's queue it is. Each step is one packet, and so atomic:

1. Old and new filters get one fresh identifier. Such copies come together; the first is kept.
2. The old filters get the identifier RETIRED, whose copies are never kept.
3. The new filters lose their identifier.
4. The old filters go.

Without identifiers, the packets that add the new filters and remove the old go in one write.
Mosquitto 2.1, which sends copies under MQTT 3.1.1 too, then takes no message between them.
"""

import asyncio
import math
import random
from typing import cast

import structlog
from aiomqtt.types import SubscribeTopic
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from streamhmm.errors import quoted
from streamhmm.mqtt.errors import LinkError
from streamhmm.mqtt.internals import DECODE_ERRORS, MqttClient
from streamhmm.protocol.filters import matches, overlap
from streamhmm.protocol.messages import Incoming

_RETIRED = 1
_IDENTIFIERS = range(_RETIRED + 1, 1 << 28)
_IDENTIFIER_PROPERTY = 0x0B
_REMEMBERED_CHANGES = 64
_AT_ONCE = 8  # AWS IoT takes no more filters in a packet. Only steps 1 and 2 cannot be split.

log = structlog.get_logger()


class Subscriptions:
    def __init__(self, client: MqttClient) -> None:
        self._client = client
        self._filters_of: dict[int, list[str]] = {}
        self._original: tuple[int, str, bytes] | None = None
        self._copies_to_come = 0

    async def change(self, wanted: list[str], previous: list[str], *, identifiers: bool) -> None:
        unwanted = [each for each in previous if each not in wanted]
        old = [each for each in unwanted if any(overlap(each, other) for other in wanted)]
        new = [each for each in wanted if any(overlap(each, other) for other in old)]
        if old and identifiers:
            await self._retire(old, new)
        elif old:
            await self._add([each for each in wanted if each not in new])
            await self._swap(old, new)
            wanted, unwanted = [], [each for each in unwanted if each not in old]
        await self._add(wanted)
        for group in _groups(unwanted):
            await self._client.unsubscribe(group, timeout=math.inf)

    def blank_if_copy(self, message: Incoming, packed_properties: bytes) -> None:
        """A copy keeps only its packet id, which must be acknowledged in its turn."""
        if _IDENTIFIER_PROPERTY not in packed_properties or message.retain:
            return
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        try:
            properties.unpack(packed_properties)  # type: ignore[no-untyped-call]
        except DECODE_ERRORS:
            return  # They are the publisher's, and must not cost us the connection.
        identifiers = getattr(properties, "SubscriptionIdentifier", [])
        if len(identifiers) == 1 and self._is_copy(identifiers[0], message):
            message.topic, message.payload = "", b""

    def _is_copy(self, identifier: int, message: Incoming) -> bool:
        if identifier == _RETIRED:
            self._copies_to_come = 0
            return True
        content = (identifier, message.topic, message.payload)
        if self._copies_to_come > 0 and content == self._original:
            self._copies_to_come -= 1
            return True
        filters = self._filters_of.get(identifier, [])
        self._original = content
        self._copies_to_come = sum(matches(each, message.topic) for each in filters) - 1
        return False

    async def _add(self, filters: list[str]) -> None:
        for group in _groups(filters):
            _check_grants(group, await self._subscribe([(each, 1) for each in group]))

    async def _swap(self, old: list[str], new: list[str]) -> None:
        additions = [self._subscribe([(each, 1) for each in group]) for group in _groups(new)]
        removals = [self._client.unsubscribe(group, timeout=math.inf) for group in _groups(old)]
        async with asyncio.TaskGroup() as tasks:
            with self._client.one_write():
                answers = [tasks.create_task(each) for each in additions]
                for each in removals:
                    tasks.create_task(each)
                await asyncio.sleep(0)  # Each sends its packet before it first waits.
        try:
            _check_grants(new, [code for answer in answers for code in answer.result()])
        except LinkError:
            await self._add(old)
            raise

    async def _retire(self, old: list[str], new: list[str]) -> None:
        identifier = random.choice(_IDENTIFIERS)
        if len(self._filters_of) == _REMEMBERED_CHANGES:
            del self._filters_of[next(iter(self._filters_of))]
        self._filters_of[identifier] = new + old
        codes = await self._mark(new + old, identifier)
        self._filters_of[identifier] = [
            each for each, code in zip(new + old, codes, strict=False) if not code.is_failure
        ]
        _raise_refusals(new, codes)
        await self._mark(old, _RETIRED)

    async def _mark(self, filters: list[str], identifier: int) -> list[ReasonCode]:
        properties = Properties(PacketTypes.SUBSCRIBE)  # type: ignore[no-untyped-call]
        properties.SubscriptionIdentifier = identifier
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        return await self._subscribe([(each, options) for each in filters], properties)

    async def _subscribe(
        self, requests: SubscribeTopic, properties: Properties | None = None
    ) -> list[ReasonCode]:
        codes = await self._client.subscribe(requests, properties=properties, timeout=math.inf)
        return cast(list[ReasonCode], codes)


def _groups(filters: list[str]) -> list[list[str]]:
    return [filters[start : start + _AT_ONCE] for start in range(0, len(filters), _AT_ONCE)]


def _check_grants(filters: list[str], codes: list[ReasonCode]) -> None:
    _raise_refusals(filters, codes)
    for each, code in zip(filters, codes, strict=False):
        if code == 0:
            log.warning("the broker grants only QoS 0; readings can be lost", topic=each)


def _raise_refusals(filters: list[str], codes: list[ReasonCode]) -> None:
    for each, code in zip(filters, codes, strict=False):
        if code.is_failure:
            cause = f"the broker refused the subscription to {quoted(each)}: {code}"
            raise LinkError(cause, refused=True)
