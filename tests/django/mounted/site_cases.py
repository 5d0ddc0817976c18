import io
import re
import threading
from unittest import mock

from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import User
from django.core import checks
from django.core.management import call_command
from django.db import connection
from django.test import Client, TransactionTestCase
from django.urls import include, path
from staff import hire

import towline
from towline.django import TestCase, client
from towline.web import _store

ROOT = "/admin/towline"
JSON = {"content_type": "application/json"}

tasks = towline.Registry()


@tasks.task
def fail() -> None:
    raise towline.Fatal("out of tea")


def visitor(name=None):
    browser = Client(enforce_csrf_checks=True)
    if name:
        browser.force_login(User.objects.get(username=name))
        browser.get(f"{ROOT}/")
    return browser


def token(browser):
    return {"X-CSRFToken": browser.cookies["csrftoken"].value}


def urls(*patterns):
    return type("Urls", (), {"urlpatterns": list(patterns)})


class MountTests(TestCase):
    towline_registries = (tasks,)

    @classmethod
    def setUpTestData(cls):
        hire()

    def setUp(self):
        self.job = client.enqueue(towline.call("greet", {"name": "Zoë"}))

    def test_nothing_is_open_without_a_permission(self):
        stranger, clerk = visitor(), visitor("clerk")
        for page in ("/", "/jobs/1", "/static/app.css", "/sign-in"):
            self.assertRedirects(stranger.get(ROOT + page), f"/admin/login/?next={ROOT}{page}")
            self.assertEqual(clerk.get(ROOT + page).status_code, 403)
        for route in ("/api/jobs", "/health", "/metrics", "/openapi.json"):
            self.assertContains(stranger.get(ROOT + route), "sign in", status_code=403)
            self.assertContains(clerk.get(ROOT + route), "towline.view_jobs", status_code=403)
        with self.settings(LOGIN_URL="/door/"):
            self.assertEqual(stranger.get(f"{ROOT}/").url, f"/door/?next={ROOT}/")

    def test_a_viewer_reads_the_api_and_changes_nothing(self):
        viewer = visitor("viewer")
        found = viewer.get(f"{ROOT}/api/jobs?state=dead&state=pending&contains=Zo%C3%AB").json()
        self.assertEqual([job["id"] for job in found["jobs"]], [self.job.id])
        for send, route in [
            (viewer.post, f"/api/jobs/{self.job.id}/cancel"),
            (viewer.delete, f"/api/jobs/{self.job.id}"),
            (viewer.put, "/api/overrides/mail"),
            (viewer.post, "/jobs/cancel"),
        ]:
            answer = send(ROOT + route, headers=token(viewer), **JSON)
            self.assertContains(answer, "towline.change_jobs", status_code=403)
        self.assertEqual(client.get(self.job).state, "pending")

    def test_a_change_needs_djangos_token_even_without_its_middleware(self):
        for middleware in (settings.MIDDLEWARE, [each for each in settings.MIDDLEWARE if "csrf" not in each]):
            with self.settings(MIDDLEWARE=middleware):
                operator = visitor("operator")
                self.assertEqual(operator.post(f"{ROOT}/api/jobs", {"task": "a"}, **JSON).status_code, 403)
                answer = operator.post(f"{ROOT}/api/jobs", {"task": "b"}, headers=token(operator), **JSON)
                self.assertEqual(answer["location"], f"{ROOT}/api/jobs/{answer.json()['id']}")
        self.assertEqual([job.task for job in client.jobs()], ["b", "b", "greet"])

    def test_every_form_that_posts_has_the_token(self):
        client.schedule("daily", towline.call("greet"), every=86400)
        client.enqueue(fail.bind())
        self.towline.drain(raise_errors=False)
        operator = visitor("operator")
        for page in ("/", "/jobs", f"/jobs/{self.job.id}", "/failures", "/queues", "/schedules"):
            forms = re.findall(r'(?s)<form[^>]*method="post".*?</form>', operator.get(ROOT + page).text)
            self.assertEqual({"csrfmiddlewaretoken" in form for form in forms}, {True}, page)

    def test_a_name_in_the_path_may_have_slashes_and_accents(self):
        operator = visitor("operator")
        operator.post(f"{ROOT}/api/queues/post/caf%C3%A9/pause", headers=token(operator), **JSON)
        self.assertEqual(client.stats().paused, ("post/café",))

    def test_bad_requests_are_refused_plainly(self):
        operator = visitor("operator")
        self.assertEqual(operator.post(f"{ROOT}/jobs/cancel", {"id": 1}, headers=token(operator)).status_code, 400)
        self.assertContains(operator.get(f"{ROOT}/n%C3%B6where"), "no such page", status_code=404)
        self.assertEqual(operator.get(f"{ROOT}/", headers={"Host": "elsewhere.invalid"}).status_code, 400)

    async def test_under_asgi(self):
        await self.async_client.aforce_login(await User.objects.aget(username="operator"))
        answer = await self.async_client.post(f"{ROOT}/api/queues/mail/pause", **JSON)
        self.assertEqual(answer.json(), {"queue": "mail", "paused": True})
        self.assertContains(await self.async_client.get(f"{ROOT}/jobs/{self.job.id}"), "Zoë")

    def test_at_another_path_and_under_a_prefix(self):
        with self.settings(
            ROOT_URLCONF=urls(path("ops/", include("towline.django.urls")), path("a/", admin.site.urls))
        ):
            viewer = visitor("viewer")
            self.assertContains(viewer.get("/ops/jobs", SCRIPT_NAME="/shop"), f'href="/shop/ops/jobs/{self.job.id}"')
            link = re.search(r'href="([^"]+)">Dashboard', viewer.get("/a/").text)[1]
            self.assertRedirects(viewer.get(link), "/ops/")

    def test_the_admin_has_no_link_unless_it_is_mounted(self):
        with self.settings(ROOT_URLCONF=urls(path("admin/", admin.site.urls))):
            self.assertNotContains(visitor("operator").get("/admin/"), "Towline")

    def test_a_check_finds_it_hidden_by_the_admin(self):
        self.assertEqual(checks.run_checks(), [])
        wrong = urls(path("admin/", admin.site.urls), path("admin/towline/", include("towline.django.urls")))
        with self.settings(ROOT_URLCONF=wrong):
            self.assertEqual([each.id for each in checks.run_checks()], ["towline.E002"])

    def test_its_model_troubles_no_command(self):
        call_command("makemigrations", "--check", "--dry-run", stdout=io.StringIO())
        call_command("dumpdata", stdout=io.StringIO())
        call_command("dumpdata", "--all", stdout=io.StringIO())


class CommittedTests(TransactionTestCase):
    def test_a_request_holds_no_transaction_open(self):
        hire()
        job, viewer, atomic = client.enqueue(towline.call("greet")), visitor("viewer"), set()

        def watch(execute, *arguments):
            atomic.add(connection.in_atomic_block)
            return execute(*arguments)

        with connection.execute_wrapper(watch):
            self.assertEqual(viewer.get(f"{ROOT}/api/jobs/{job.id}?wait=0.05").json()["state"], "pending")
        self.assertEqual(atomic, {False})

    def test_a_large_stores_count_outlasts_the_request(self):
        hire()
        viewer, release, count = visitor("viewer"), threading.Event(), _store.SharedCount._count
        client.enqueue_many([towline.call("greet")] * 3)

        async def slow_count(self, newest):
            release.wait(30)
            return await count(self, newest)

        with (
            self.settings(TOWLINE={"MAX_PAYLOAD": 1000}),  # for an application that has counted nothing yet
            mock.patch.object(_store, "SMALL", 0),
            mock.patch.object(_store.SharedCount, "_count", slow_count),
        ):
            self.assertContains(viewer.get(f"{ROOT}/queues"), "Counting jobs")
            [thread] = [each for each in threading.enumerate() if each.name == "towline-count"]
            release.set()
            self.assertEqual(viewer.get(f"{ROOT}/api/stats").json()["pending"], 3)
            thread.join()
