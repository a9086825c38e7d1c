"""AMQP 1.0 peers built on Qpid Proton, which shares no code with Wakeline's client.

`read PORT ADDRESS` consumes a queue. `azure PORT KEY` answers as Azure's brokers are documented to.
Both print a line of JSON for each message.
"""

import base64
import hmac
import json
import sys
import time
from typing import Any
from urllib.parse import parse_qs, quote

from proton import Condition, Delivery, Message, int32  # type: ignore[import-not-found]
from proton.handlers import MessagingHandler  # type: ignore[import-not-found]
from proton.reactor import Container  # type: ignore[import-not-found]


def show(entity: str, message: Any) -> None:
    fields = {
        "entity": entity,
        "id": message.id,
        "group": message.group_id,
        "partition_key": (message.annotations or {}).get("x-opt-partition-key"),
        "durable": message.durable,
        "content_type": message.content_type,
        "properties": message.properties,
        "event": json.loads(bytes(message.body)),
    }
    print(json.dumps(fields))


class Reader(MessagingHandler):  # type: ignore[misc]
    def __init__(self, port: str, address: str) -> None:
        super().__init__(prefetch=500)
        self.port, self.address = port, address

    def on_start(self, event: Any) -> None:
        url = f"amqp://127.0.0.1:{self.port}"
        connection = event.container.connect(url, user="app", password="p@ss;word", allowed_mechs="PLAIN")
        event.container.create_receiver(connection, self.address)

    def on_message(self, event: Any) -> None:
        show(self.address, event.message)


class Azure(MessagingHandler):  # type: ignore[misc]
    """An entity's name picks its faults: `missing`, `flaky` rejects every seventh message, `idle` drops its link."""

    def __init__(self, port: str, key: str) -> None:
        super().__init__(prefetch=500, auto_accept=False)
        self.port, self.key = port, key
        self.count = 0

    def on_start(self, event: Any) -> None:
        event.container.listen(f"127.0.0.1:{self.port}")

    def on_connection_opening(self, event: Any) -> None:
        event.connection.expiries = {}
        event.connection.replies = {}

    def on_link_opening(self, event: Any) -> None:
        link, entity = event.link, event.link.remote_target.address
        link.source.copy(link.remote_source)
        link.target.copy(link.remote_target)
        link.snd_settle_mode = link.remote_snd_settle_mode
        link.max_message_size = 256 * 1024
        if link.is_sender:
            event.connection.replies[entity] = link

    def on_link_opened(self, event: Any) -> None:
        entity = event.link.remote_target.address
        if entity == "missing":
            self.detach(event.link, "amqp:not-found")
        elif event.link.is_receiver and entity != "$cbs":
            self.is_authorized(event)

    def detach(self, link: Any, condition: str) -> None:
        print(json.dumps({"detached": condition}))
        link.condition = Condition(condition, f"see {link.remote_target.address}")
        link.close()

    def is_authorized(self, event: Any) -> bool:
        if event.connection.expiries.get(f"sb://127.0.0.1/{event.link.remote_target.address}", 0) > time.time():
            return True
        self.detach(event.link, "amqp:unauthorized-access")
        return False

    def on_message(self, event: Any) -> None:
        entity = event.link.remote_target.address
        self.count += 1
        if entity == "$cbs":
            self.put_token(event)
        elif entity == "flaky" and self.count % 7 == 0:
            event.delivery.local.condition = Condition("com.microsoft:timeout", "try again")
            self.settle(event.delivery, Delivery.REJECTED)
        elif self.is_authorized(event):
            show(entity, event.message)
            self.accept(event.delivery)
            if entity == "idle":
                self.detach(event.link, "amqp:link:detach-forced")

    def put_token(self, event: Any) -> None:
        request = event.message
        kind, audience = request.properties["type"], request.properties["name"]
        assert request.properties["operation"] == "put-token"
        if kind == "jwt":
            claims = json.loads(base64.urlsafe_b64decode(request.body.split(".")[1] + "=="))
            expiry, scope = claims["exp"], claims["aud"]
        else:
            assert kind == "servicebus.windows.net:sastoken"
            expiry, scope = self.check_signature(request.body, audience), None
        event.connection.expiries[audience] = expiry
        print(json.dumps({"token": kind, "audience": audience, "scope": scope}))
        status, description = (202, "Accepted") if expiry else (401, "InvalidSignature")
        properties = {"status-code": int32(status), "status-description": description}
        self.accept(event.delivery)
        event.connection.replies[request.reply_to].send(Message(correlation_id=request.id, properties=properties))

    def check_signature(self, token: str, audience: str) -> int:
        """Returns when it expires, or 0 if it is wrong."""
        fields = {name: value for name, [value] in parse_qs(token.removeprefix("SharedAccessSignature ")).items()}
        signed = f"{quote(fields['sr'], safe='')}\n{fields['se']}"
        signature = base64.b64encode(hmac.digest(self.key.encode(), signed.encode(), "sha256")).decode()
        return int(fields["se"]) if (fields["sig"], fields["sr"], fields["skn"]) == (signature, audience, "send") else 0


Container({"read": Reader, "azure": Azure}[sys.argv[1]](*sys.argv[2:])).run()
