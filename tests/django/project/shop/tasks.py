import django

from shop.models import Note
from towline.django import client

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


class OutOfStock(Exception):
    pass


@task
def add(a, b=0):
    return a + b


@task(queue_name="mail")
async def note(text):
    return (await Note.objects.acreate(text=text)).text


@task(takes_context=True)
def introspect(context):
    return context.attempt, context.task_result.id, context.task_result.status


@task
def fail(builtin):
    raise (KeyError if builtin else OutOfStock)("tea")


@task(takes_context=True)
def cancel_itself(context):
    client.cancel(int(context.task_result.id))
    return "done"


@task
def too_large():
    return "x" * 2**21


@task(backend="other")
def elsewhere():
    return "here"
