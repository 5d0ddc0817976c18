events = []


def listener(event):
    events.append(event)
    if event.name == "worker.stopped":
        print("the project's listener heard the worker stop")


def meta():
    return {"site": "shop"}


class NoJobs:
    def allow_migrate(self, db, app_label, **hints):
        return app_label != "towline"
