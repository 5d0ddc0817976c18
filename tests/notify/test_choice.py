import asyncio
import sys

import pytest

from tests.notify.listening import listening
from tests.support.processes import Process
from towline._common.errors import ConfigError
from towline._db.address import parse
from towline._notify.contract import Wake
from towline._store.notifiers import notifier_for, probe

MYSQL = "mysql://app@localhost/shop"  # Never connected to: on MySQL, wake-ups stay in the process.


@pytest.mark.parametrize(
    ("store_url", "notify", "reaches_others"),
    [
        ("postgresql://localhost/shop", None, True),
        ("postgresql://localhost/shop", False, False),
        ("redis://localhost", None, True),
        ("sqlite:///jobs.db", None, True),
        ("sqlite:///:memory:", None, False),
        (MYSQL, None, False),
        (MYSQL, "valkey://localhost", True),
        (MYSQL, "rediss://localhost?ssl_cert_reqs=CERT_NONE", True),
        (MYSQL, "nats://localhost:1,localhost:2", True),
        (MYSQL, "postgresql+asyncpg://localhost/shop", True),
    ],
)
def test_which_reach_other_processes(store_url, notify, reaches_others):
    assert notifier_for(parse(store_url), notify).reaches_others is reaches_others


@pytest.mark.parametrize(
    ("notify", "says"),
    [
        ("", "False for polling"),
        (0, "False for polling"),
        ("amqp://app:hunter2@localhost", "False for polling"),
        (MYSQL, "False for polling"),
        ("sqlite:///jobs.db", "False for polling"),
        ("redis://app:hunter2@localhost:port", "host must be"),
        ("redis://app:hunter2@localhost?colour=red", "'colour'"),
        ("redis://localhost?namespace=other", "store's namespace"),
        ("postgresql://app:hunter2@localhost?colour=red", "'colour'"),
        ("nats://app:hunter2@localhost/subject", "a NATS URL is"),
        ("nats://app:hunter2@localhost?ssl_ca_certs=ca.pem", "tls://... with TLS options"),
        ("tls://app:hunter2@localhost?colour=red", "'colour'"),
        ("tls://localhost?tls_handshake_first=maybe", "true or false"),
        ("tls://localhost?ssl_keyfile=key.pem&ssl_password=hunter2", "'ssl_certfile' too"),
    ],
)
def test_a_bad_setting_is_refused_at_once(notify, says):
    with pytest.raises(ConfigError, match=f"^notify: .*{says}") as raised:
        notifier_for(parse(MYSQL), notify)
    assert "hunter2" not in str(raised.value)


def test_a_missing_library_is_named_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "nats", None)
    with pytest.raises(ConfigError, match=r"towline\[nats\]"):
        notifier_for(parse(MYSQL), "nats://localhost")


def test_without_the_stores_own_library_sending_only_warns(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    notifier = notifier_for(parse("postgresql://localhost/shop"), None)
    for _ in range(3):
        notifier.send(Wake.WORK)
    [line] = caplog.messages
    assert "towline[postgres]" in line


def test_choosing_imports_no_driver_and_starts_no_thread():
    program = """if True:
        import sys, threading
        from towline._db.address import parse
        from towline._store.notifiers import notifier_for
        assert "asyncio" not in sys.modules
        for notify in (None, "redis://localhost", "nats://localhost", "postgresql://localhost"):
            notifier_for(parse("sqlite:///jobs.db"), notify).close()
        print({"asyncpg", "psycopg", "redis", "nats"} & set(sys.modules), threading.active_count())
    """
    with Process("-c", program) as process:
        assert process.wait() == 0
        assert process.output == "set() 1\n"


async def test_listeners_in_the_process_hear_of_their_own_store_only():
    urls = [MYSQL, MYSQL, f"{MYSQL}?namespace=other", f"{MYSQL}_2"]
    first, second, other_namespace, other_store = (notifier_for(parse(url), None) for url in urls)
    async with (
        listening(first, connected=False) as one,
        listening(second, connected=False) as two,
        listening(other_namespace, connected=False) as three,
        listening(other_store, connected=False) as four,
    ):
        await asyncio.to_thread(first.send, Wake.WORK)
        await two.until(Wake.WORK)
    assert one.wakes == two.wakes == [Wake.WORK | Wake.EVERYONE]
    assert three.wakes == four.wakes == one.states == []
    assert await probe(first, 30) is None


async def test_wake_ups_merge_while_the_listener_is_busy():
    notifier = notifier_for(parse(MYSQL), None)
    async with listening(notifier, connected=False) as heard:
        for wake in [Wake.WORK] * 1000 + [Wake.ABORT]:
            notifier.send(wake)
        await heard.until(Wake.ABORT)
    notifier.send(Wake.WORK)
    await asyncio.sleep(0)
    assert heard.wakes == [Wake.WORK | Wake.ABORT | Wake.EVERYONE]


async def test_polling_alone_neither_sends_nor_hears():
    silent, usual = notifier_for(parse(MYSQL), False), notifier_for(parse(MYSQL), None)
    async with listening(silent, connected=False) as deaf, listening(usual, connected=False) as heard:
        silent.send(Wake.ABORT)
        usual.send(Wake.WORK)
        await heard.until(Wake.WORK)
    assert heard.wakes == [Wake.WORK | Wake.EVERYONE]
    assert deaf.wakes == deaf.states == []
    assert await probe(silent, 30) is None
