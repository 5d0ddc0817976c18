"""`--search` and `towline failures`."""

import towline
from tests.cli.app import kill


def test_search_takes_what_the_commands_print(cli, box):
    job = box.client.enqueue(towline.call("ship", {"order_id": 4711, "customer": "Zoë Müller", "note": "long " * 20}))
    box.client.enqueue(towline.call("ship", {"order_id": 47110}))
    listed = cli("jobs").stdout.splitlines()[-1].partition("{")[2]
    shown = cli("show", job.id).stdout.partition("Arguments")[2].splitlines()[0]
    assert listed.endswith("...") and shown.endswith("}")
    for text in (listed, shown, "ORDER_ID=4711 "):
        assert [each["id"] for each in cli.json("jobs", "--search", text)] == [job.id]
    assert "nothing to look for" in cli.error("delete", "--search", " ")


def test_failures(cli, box):
    assert cli("failures").stdout == "No job is dead or retrying.\n"
    [dead] = kill(box)
    [group] = cli.json("failures")
    assert (group["jobs"], group["state"], group["task"], group["newest"]) == (1, "dead", "fail", dead)
    assert f"ValueError  {group['cause']}" in cli("failures").stdout
