from towline._ops.durable import view


def journal_kinds(client, job):
    """How many entries of each kind the store keeps for a job."""
    kinds = "checkpoint", "message", "message key", "bad message"
    counts = {kind: len(client._read(lambda db, kind=kind: db.journal(job.id, kind))) for kind in kinds}
    return {kind: count for kind, count in counts.items() if count}


def function(client, job):
    return client._read(view.read, job.id)


def outcome(box, call):
    """Run one job as far as it goes, whatever it raises."""
    job = box.client.enqueue(call)
    box.drain(raise_errors=False)
    return box.client.get(job)
