import re

import httpx
import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import Mount

import towline
from tests.support.processes import Process
from tests.web import shop
from towline.web import create_app
from towline.web._app import ROUTERS

ROUTES = [
    (method, re.sub(r"\{.*?\}", "1", route.path))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if not route.path.startswith(("/health", "/sign-", "/static/"))
]
CHANGES = [(method, path) for method, path in ROUTES if method != "GET"]


@pytest.mark.parametrize(
    "options",
    [{}, {"token": ""}, {"authorize": True}, {"unprotected": "no"}, {"token": shop.TOKEN, "unprotected": True}],
)
def test_access_must_be_chosen(local, options):
    with pytest.raises(towline.ConfigError):
        create_app(local, **options)


def test_a_token_that_could_be_guessed_is_refused(local):
    with pytest.raises(towline.ConfigError, match="fewer than 16 characters"):
        create_app(local, token="x" * 15)
    create_app(local, token="x" * 16)


async def test_every_route_needs_the_token(local, visit):
    app = create_app(local, token=shop.TOKEN)
    expired, forged = app.state.rules.session(1), create_app(local, token=shop.TOKEN[::-1]).state.rules.session(2**33)
    [cookie] = (await visit(app).post("/sign-in", data={"token": shop.TOKEN})).cookies
    wrong = [
        {"Authorization": f"Bearer {shop.TOKEN[:-1]}"},
        *({"Cookie": f"{cookie}={it}"} for it in (expired, forged)),
    ]
    for headers in ({}, *wrong):
        for method, path in ROUTES:
            response = await visit(app).request(method, path, headers=headers)
            assert response.status_code == 401 or response.headers["location"].startswith("/sign-in"), path
    assert (await visit(app).get("/health")).status_code == 200
    assert (await visit(app).get("/api/stats", headers={"Authorization": f"Bearer {shop.TOKEN}"})).status_code == 200


async def test_signing_in_under_a_mount(local, visit):
    host = Starlette(routes=[Mount("/ops/queue", create_app(local, token=shop.TOKEN))])
    http = visit(host, base_url="https://shop.example")
    assert (await http.get("/ops/queue/jobs?state=dead")).headers["location"] == (
        "/ops/queue/sign-in?back=%2Fjobs%3Fstate%3Ddead"
    )
    assert (await http.post("/ops/queue/sign-in", data={"token": "wrong"})).status_code == 403
    for back, target in [("/jobs?state=dead", "/jobs?state=dead"), ("//evil.example", "/"), ("/\\evil.example", "/")]:
        response = await http.post("/ops/queue/sign-in", data={"token": shop.TOKEN, "back": back})
        assert response.headers["location"] == f"/ops/queue{target}"
    cookie = response.headers["set-cookie"]
    assert shop.TOKEN not in cookie and all(word in cookie for word in ("HttpOnly", "Secure", "Path=/ops/queue"))

    job = local.enqueue(shop.echo.bind(1))
    for path in ("/", "/jobs", f"/jobs/{job.id}"):
        page = await http.get(f"/ops/queue{path}")
        links = re.findall(r' (?:href|src|action|formaction)="([^"#]+)"', page.text)
        assert page.status_code == 200 and links and all(link.startswith("/ops/queue/") for link in links)
    await http.post("/ops/queue/sign-out")
    assert (await http.get("/ops/queue/api/stats")).status_code == 401


async def test_signing_out_ends_that_cookie_on_every_server(async_client, visit):
    one, other = (create_app(async_client, token=shop.TOKEN, read_only=True) for _ in range(2))
    leaver, stayer = visit(one), visit(one)
    copied = (await leaver.post("/sign-in", data={"token": shop.TOKEN})).cookies
    await stayer.post("/sign-in", data={"token": shop.TOKEN})
    assert (await visit(other, cookies=copied).get("/api/stats")).status_code == 200
    await leaver.post("/sign-out")
    for app in (one, other):
        assert (await visit(app, cookies=copied).get("/api/stats")).status_code == 401
    assert (await stayer.get("/api/stats")).status_code == 200


async def test_signing_in_again_returns_to_the_page(local, visit):
    http = visit(Starlette(routes=[Mount("/ops", create_app(local, token=shop.TOKEN))]))
    sign_in = "/ops/sign-in?back=%2Fjobs%3Fstate%3Ddead"
    for form in ("/ops/jobs/retry", "/ops/sign-out"):
        response = await http.post(form, headers={"Referer": "http://localhost/ops/jobs?state=dead"})
        assert response.headers["location"] == sign_in
    await http.post("/ops/sign-in", data={"token": shop.TOKEN})
    assert (await http.get(sign_in)).headers["location"] == "/ops/jobs?state=dead"  # in another tab


async def test_authorize_may_be_plain_or_async_and_only_true_admits(local, visit):
    def plain(request):
        return {"yes": True, "login": RedirectResponse("/login"), "vague": "False"}.get(request.headers["who"])

    async def asynchronous(request):
        return plain(request)

    for authorize in (plain, asynchronous):
        http = visit(create_app(local, authorize=authorize))
        for who, status in [("yes", 200), ("no", 403), ("vague", 403), ("login", 307)]:
            assert (await http.get("/api/stats", headers={"who": who})).status_code == status


@pytest.mark.parametrize(
    ("options", "headers"),
    [
        ({"read_only": True}, {}),
        ({}, {"Sec-Fetch-Site": "cross-site"}),
        ({}, {"Sec-Fetch-Site": "same-site"}),
        ({}, {"Origin": "http://localhost:9"}),
        ({}, {"Origin": "null"}),
    ],
)
async def test_every_change_is_refused_when_read_only_or_from_another_site(local, visit, options, headers):
    job = local.enqueue(shop.echo.bind(1))
    http = visit(create_app(local, unprotected=True, **options), headers=headers)
    for method, path in CHANGES:
        assert (await http.request(method, path)).status_code == 403, path
    page = await http.get(f"/jobs/{job.id}")
    assert page.status_code == 200 and ("Cancel" in page.text) != bool(options)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert local.get(job).state == "pending"


async def test_an_unprotected_application_answers_only_to_its_own_names(local, visit):
    async def status(host, **options):
        http = visit(create_app(local, unprotected=True, **options))
        return (await http.get("/api/stats", headers={"Host": host})).status_code

    assert await status("localhost:8000") == await status("[::1]:8000") == 200
    assert await status("evil.example") == await status("localhost.evil.example") == 403
    assert await status("Jobs.example:443", hosts=["jobs.example"]) == 200


async def test_a_load_balancer_may_probe_a_protected_application_by_address(local, visit):
    http = visit(create_app(local, token=shop.TOKEN, hosts=["jobs.example"]), headers={"Host": "10.0.0.7:8000"})
    assert (await http.get("/health")).status_code == (await http.head("/health")).status_code == 200
    assert (await http.get("/api/stats", headers={"Authorization": f"Bearer {shop.TOKEN}"})).status_code == 403


async def test_authorize_may_refuse_by_raising(local, visit):
    def authorize(request):
        raise HTTPException(401, "sign in first", {"WWW-Authenticate": "Basic"})

    answer = await visit(create_app(local, authorize=authorize)).get("/api/stats")
    assert (answer.status_code, answer.json()) == (401, {"error": "sign in first"})
    assert answer.headers["www-authenticate"] == "Basic"


async def test_a_large_body_is_refused_without_being_read(tmp_path, visit):
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 1
            yield b" " * 1024

    with towline.Client(f"sqlite:///{tmp_path}/jobs.db", max_payload=1000) as client:
        http = visit(create_app(client, unprotected=True))
        declared = await http.post("/api/jobs", content=endless(), headers={"Content-Length": str(2**30)})
        assert (declared.status_code, sent) == (413, 0)
        assert (await http.post("/api/jobs", content=endless())).status_code == 413 and sent < 20
        assert (await http.post("/api/jobs", json={"task": "t", "args": {"a": "x" * 1000}})).status_code == 413
        assert (await http.post("/api/jobs", json={"task": "t", "args": {"a": "x" * 990}})).status_code == 201


def test_serve_needs_a_token_to_leave_this_machine(tmp_path):
    with Process("-m", "towline", "serve", "--host", "0.0.0.0", url=f"sqlite:///{tmp_path}/jobs.db") as process:
        assert process.wait() == 1 and "TOWLINE_TOKEN" in process.output


def test_serve(tmp_path):
    url, env = f"sqlite:///{tmp_path}/jobs.db", {"TOWLINE_TOKEN": shop.TOKEN}
    flags = "--port", "0", "--read-only", "--allow-host", "jobs.example"
    with Process("-m", "towline", "serve", *flags, url=url, env=env) as process:
        process.wait_for_log("http://")
        address = re.search(r"http://127\.0\.0\.1:\d+", process.output)[0]
        with httpx.Client(base_url=address, timeout=30, trust_env=False) as http:
            assert http.get("/api/stats").status_code == 401
            http.headers["Authorization"] = f"Bearer {shop.TOKEN}"
            assert http.get("/api/stats").json()["pending"] == 0
            assert http.post("/api/jobs", json={"task": "t"}).status_code == 403
        process.terminate()
        process.wait()
        assert "Traceback" not in process.output
