"""`python celery_reported.py [both]` runs failing Celery tasks. With `both`, Sentry's Celery integration is on too."""

import logging
import sys

import sentry_sdk
from sentry_sdk.integrations.celery import CeleryIntegration
from sentry_sdk.integrations.logging import LoggingIntegration

import towline
from tests.sentry.transport import Collect
from towline.celery import Celery
from towline.sentry import TowlineIntegration

integrations = [LoggingIntegration(event_level=logging.ERROR), TowlineIntegration()]
integrations += [CeleryIntegration()] if "both" in sys.argv else []
sentry_sdk.init(transport=Collect(), integrations=integrations, auto_enabling_integrations=False)
app = Celery(worker_pool="threads")


@app.task(name="flaky", autoretry_for=(OSError,), max_retries=1, default_retry_delay=0)
def flaky():
    raise OSError("down")


@app.task(name="patient", bind=True, throws=(KeyError,))
def patient(self):
    raise KeyError("gone") if self.request.retries else self.retry(countdown=0)


if __name__ == "__main__":
    flaky.delay()
    patient.delay()
    towline.Worker(app.client, app.registry).run(burst=True)
