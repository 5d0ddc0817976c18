"""A transport for Sentry's SDK that only adds events to a file."""

import json
import os

from sentry_sdk.transport import Transport


class Collect(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with open("events.jsonl", "a") as file:
                file.write(json.dumps({**event, "pid": os.getpid()}) + "\n")
