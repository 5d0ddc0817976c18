import towline

own = towline.Registry()


@own.task
def probe() -> str:
    return "others"


def test_another_modules_task_of_the_same_name_is_left_out(towline_sandbox):
    job = towline_sandbox.client.enqueue(probe.bind())
    towline_sandbox.drain()
    assert towline_sandbox.client.wait(job, timeout=0) == "others"
