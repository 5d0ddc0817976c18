import towline

tasks = towline.Registry()
approval = towline.Topic("cli approval", bool)


def reserve(order: int) -> dict[str, int]:
    return {"hold": order}


@tasks.task(name="quote")
def quote(price: int) -> int:
    return price


@tasks.task(name="checkout")
def checkout(ctx: towline.Context, order: int) -> object:
    ctx.once("reserve\x1b[31m", reserve, order)
    ctx.gather([quote.bind(5), quote.bind(6).using(delay=60)])
    return ctx.receive(approval)
