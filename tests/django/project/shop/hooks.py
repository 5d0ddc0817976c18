import towline

events = []
wrapped = []


def listener(event):
    events.append(event)
    if event.name == "worker.stopped":
        print("the project's listener heard the worker stop")


def meta():
    return {"site": "shop"}


class Tenant(towline.Middleware):
    def handler(self, ctx):
        wrapped.append(("tenant", ctx.task))
        yield ctx.meta.get("tenant")


tenant = Tenant()


class Audit(towline.Middleware):
    def complete(self, ctx, tx):
        yield
        wrapped.append(("audit", tx.in_atomic_block))


class NoJobs:
    def allow_migrate(self, db, app_label, **hints):
        return app_label != "towline"
