import towline

tasks = towline.Registry()


@tasks.task(aliases=["plus"])
def add(a: int, b: int = 1) -> int:
    return a + b


@tasks.task(retry=towline.Retry(max_attempts=1))
def fail(message: str = "no"):
    raise ValueError(message)


@tasks.task(retry=towline.Retry(delay=600, max_delay=600))
def flaky():
    raise ConnectionError("later")


@tasks.task
def echo(value):
    return value


def kill(box, count=1):
    """The ids of new dead jobs."""
    refs = box.client.enqueue_many([fail.bind()] * count)
    box.drain(raise_errors=False)
    return [ref.id for ref in refs]
