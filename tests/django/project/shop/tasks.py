import django

if django.VERSION >= (6, 0):
    from django.tasks import task

    from shop.models import Note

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

    @task(backend="other")
    def elsewhere():
        return "here"
