"""A setting that cannot mean what it says gives a warning, at the line that gave it."""

import warnings
from datetime import UTC, datetime

import pytest

from towline import Client, Context, Registry, Retry, Worker, call
from towline.testing import Sandbox


def cron(expression):
    Registry().cron(expression, call("sync"))


def with_client(action):
    with Client("sqlite:///:memory:") as client:
        action(client)


@pytest.mark.parametrize(
    ("setting", "says"),
    [
        (lambda: Retry(delay=7200), "delay of 7200 s is cut to its max_delay of 300 s"),
        (lambda: Retry(delay=60, max_delay=30), "delay of 60 s is cut to its max_delay of 30 s"),
        (lambda: cron("*/180 * * * *"), "does not tick every 180 minutes"),
        (lambda: cron("0 1,2-20/36 * * *"), "every 36 hours"),
        (lambda: cron("0 0 */45 * *"), "every 45 days"),
        (lambda: cron("*/90 * * * * *"), "every 90 seconds"),
        (lambda: call("sync", queue="*"), "exact name of one queue"),
        (lambda: call("sync").using(queue=" mail"), "exact name of one queue"),
        (lambda: Registry(queue="a,b"), "exact name of one queue"),
        (lambda: Worker(Client(), Registry(), queues="*"), "exact name of one queue"),
        (lambda: Worker(Client(), Registry(), recovery=Retry(max_attempts=3)), "recovery"),
        (lambda: Worker(Client(), Registry(), recovery=Retry(only_on=(OSError,))), "recovery"),
        (lambda: with_client(lambda client: client.pause("mail.*")), "exact name of one queue"),
        (lambda: with_client(lambda client: client.retry([1], states=["pending"])), "leaves pending jobs"),
        (lambda: with_client(lambda client: client.retry([1], states=["dead", "blocked"])), "leaves blocked jobs"),
    ],
)
def test_it_warns_and_is_not_refused(setting, says):
    with pytest.warns(UserWarning, match=says) as caught:
        setting()
    assert [warning.filename for warning in caught] == [__file__]


def test_settings_that_mean_what_they_say_are_quiet():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        Retry(delay=7200, max_delay=7200)
        Retry(max_delay=1)
        cron("*/60 */24 * */12 *")
        call("sync", queue="mail.bulk eu")
    assert [warning.message for warning in caught if warning.category is UserWarning] == []


@pytest.mark.parametrize(
    ("expression", "hours", "expected"),
    [("5-5/10 * * * *", 2, ["02 00:05", "02 01:05"]), ("0 0 31 2 1", 9 * 24, ["03 00:00", "10 00:00"])],
    ids=["a range of one value", "either the day or the weekday"],
)
def test_expressions_that_older_cron_libraries_misread(expression, hours, expected):
    tasks, ticks = Registry(), []

    @tasks.task
    def sync(ctx: Context) -> None:
        ticks.append(f"{ctx.tick:%d %H:%M}")

    tasks.cron(expression, sync.bind(), missed="all", overlap=True)
    with Sandbox(tasks, now=datetime(2031, 2, 2, tzinfo=UTC)) as box:
        box.advance(hours * 3600)
        box.drain()
    assert sorted(ticks) == expected
