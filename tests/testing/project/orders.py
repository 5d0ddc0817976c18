import towline

tasks = towline.Registry()
client = towline.Client()


@tasks.task
def ship(order: int) -> str:
    return f"shipped {order}"


def place(order):
    return client.enqueue(ship.bind(order), delay=60)
