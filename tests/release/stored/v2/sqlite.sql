CREATE TABLE IF NOT EXISTS towline_jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at BIGINT NOT NULL,
    run_at BIGINT NOT NULL,
    step BIGINT NOT NULL DEFAULT 1,
    attempt BIGINT NOT NULL DEFAULT 0,
    failures BIGINT NOT NULL DEFAULT 0,
    entries BIGINT NOT NULL DEFAULT 0,
    runs BIGINT NOT NULL DEFAULT 0,
    ran BIGINT NOT NULL DEFAULT 0,
    watched BIGINT NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    blockers INTEGER NOT NULL DEFAULT 0,
    waiting INTEGER NOT NULL DEFAULT 0,
    priority INTEGER NOT NULL DEFAULT 0,
    state TEXT NOT NULL,
    task TEXT NOT NULL,
    queue TEXT NOT NULL,
    part TEXT NOT NULL DEFAULT '',
    token BIGINT,
    holder BIGINT,
    started_at BIGINT,
    finished_at BIGINT,
    kept_from BIGINT,
    worker TEXT,
    origin TEXT,
    gate TEXT,
    place BIGINT,
    key_hash TEXT,
    key_for BIGINT,
    tick BIGINT,
    zone TEXT,
    error_type TEXT,
    job_key TEXT,
    meta TEXT,
    error TEXT,
    fallback TEXT,
    args TEXT NOT NULL,
    output TEXT
);
CREATE TABLE IF NOT EXISTS towline_edges (
    job BIGINT NOT NULL,
    step BIGINT NOT NULL,
    blocker BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    owned INTEGER NOT NULL,
    closed INTEGER NOT NULL,
    policy TEXT NOT NULL,
    PRIMARY KEY (job, step, seq)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS towline_marks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job BIGINT NOT NULL,
    step BIGINT NOT NULL,
    failed BIGINT,
    met INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS towline_history (
    job BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    slot INTEGER NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (job, slot)
);
CREATE TABLE IF NOT EXISTS towline_records (
    put_at BIGINT NOT NULL,
    expires_at BIGINT,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX towline_ready ON towline_jobs (priority DESC, run_at, id) WHERE state = 'pending' AND part = '';
CREATE INDEX towline_lanes ON towline_jobs (task, queue, part, priority DESC, run_at, id) WHERE state = 'pending';
CREATE INDEX towline_timed ON towline_jobs (run_at) WHERE state IN ('scheduled', 'retrying');
CREATE INDEX towline_held ON towline_jobs (holder) WHERE holder IS NOT NULL;
CREATE INDEX towline_rest ON towline_jobs (state, task, queue, kept_from) WHERE state NOT IN ('pending', 'running');
CREATE INDEX towline_troubled ON towline_jobs (state, id) WHERE state IN ('dead', 'retrying', 'cancelled');
CREATE INDEX towline_gates ON towline_jobs (gate, place, id) WHERE place IS NOT NULL;
CREATE UNIQUE INDEX towline_keyed ON towline_jobs (key_hash) WHERE key_hash IS NOT NULL;
CREATE INDEX towline_edges_blocker ON towline_edges (blocker);
CREATE INDEX towline_marks_job ON towline_marks (job);
CREATE INDEX towline_records_expiry ON towline_records (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE IF NOT EXISTS towline_items (
    name TEXT NOT NULL PRIMARY KEY,
    list TEXT NOT NULL,
    sort_key TEXT NOT NULL,
    tag TEXT NOT NULL,
    body TEXT NOT NULL,
    stamp BIGINT NOT NULL
);
CREATE INDEX towline_sorted ON towline_items (list, sort_key);
CREATE TABLE IF NOT EXISTS towline_journal (
    job BIGINT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    seq BIGINT NOT NULL,
    step BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (job, kind, name, seq)
);
ALTER TABLE towline_jobs ADD COLUMN extra TEXT;
UPDATE towline_records SET body = '2' WHERE kind = 'schema' AND name = 'version';
UPDATE towline_records SET body = '1' WHERE kind = 'schema' AND name = 'oldest_reader';
INSERT INTO towline_edges (job, step, blocker, seq, owned, closed, policy) VALUES (5, 1, 4, 0, 0, 0, 'wait');
INSERT INTO towline_edges (job, step, blocker, seq, owned, closed, policy) VALUES (8, 2, 21, 0, 1, 1, 'wait');
INSERT INTO towline_edges (job, step, blocker, seq, owned, closed, policy) VALUES (8, 2, 22, 1, 1, 0, 'wait');
INSERT INTO towline_edges (job, step, blocker, seq, owned, closed, policy) VALUES (17, 1, 23, 1073741824, 1, 1, 'run');
INSERT INTO towline_edges (job, step, blocker, seq, owned, closed, policy) VALUES (17, 1, 24, 1073741825, 1, 0, 'run');
INSERT INTO towline_edges (job, step, blocker, seq, owned, closed, policy) VALUES (38, 1, 36, 0, 0, 1, 'wait');
INSERT INTO towline_edges (job, step, blocker, seq, owned, closed, policy) VALUES (39, 1, 37, 0, 0, 0, 'cancel');
INSERT INTO towline_edges (job, step, blocker, seq, owned, closed, policy) VALUES (40, 1, 37, 0, 0, 1, 'run');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (3, 0, 0, '{"name":"job.failed","at":1735693200000000,"step":1,"task":"flaky","queue":"default","attempt":1,"worker":"first","started_at":1735693200000000,"error":{"type":"ConnectionError","message":"the vendor is down","traceback":"Traceback (most recent call last):\n  File \"tests/release/stored/app.py\", line 38, in flaky\n    raise ConnectionError(\"the vendor is down\")\nConnectionError: the vendor is down\n"}}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (4, 0, 0, '{"name":"job.dead","at":1735693200000000,"step":1,"task":"doomed","queue":"default","attempt":1,"worker":"first","started_at":1735693200000000,"error":{"type":"Fatal","message":"the card was declined","traceback":"Traceback (most recent call last):\n  File \"tests/release/stored/app.py\", line 45, in doomed\n    raise Fatal(\"the card was declined\")\ntowline._common.errors.Fatal: the card was declined\n"}}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (6, 0, 0, '{"name":"job.fell_back","at":1735693200000000,"step":1,"task":"refuse","queue":"default","attempt":1,"worker":"first","started_at":1735693200000000,"error":{"type":"Fatal","message":"never","traceback":"Traceback (most recent call last):\n  File \"tests/release/stored/app.py\", line 51, in refuse\n    raise Fatal(\"never\")\ntowline._common.errors.Fatal: never\n"}}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (7, 0, 0, '{"name":"job.continued","at":1735693200000000,"step":1,"task":"relay","queue":"default","attempt":1,"worker":"first","started_at":1735693200000000}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (8, 0, 0, '{"name":"job.continued","at":1735693200000000,"step":1,"task":"scatter","queue":"default","attempt":1,"worker":"first","started_at":1735693200000000}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (9, 0, 0, '{"name":"job.failed","at":1735693200000000,"step":1,"task":"post","queue":"default","attempt":1,"worker":"first","started_at":1735693200000000,"error":{"type":"ConnectionError","message":"the vendor is down","traceback":"Traceback (most recent call last):\n  File \"tests/release/stored/app.py\", line 84, in post\n    return flaky(entry)\n           ^^^^^^^^^^^^\n  File \"src/towline/_tasks/task.py\", line 116, in __call__\n    return self._fn(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"tests/release/stored/app.py\", line 38, in flaky\n    raise ConnectionError(\"the vendor is down\")\nConnectionError: the vendor is down\n"}}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (16, 0, 0, '{"name":"job.cancelled","at":1735693200000000,"step":1,"task":"echo","queue":"default","attempt":0}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (17, 0, 0, '{"name":"job.retried","at":1735693200000000,"step":1,"task":"converse","queue":"default","attempt":0}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (17, 1, 1, '{"name":"job.parked","at":1735693200000000,"step":1,"task":"converse","queue":"default","attempt":1,"worker":"first","started_at":1735693200000000}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (18, 0, 0, '{"name":"job.parked","at":1735693200000000,"step":1,"task":"listen","queue":"default","attempt":1,"worker":"first","started_at":1735693200000000}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (37, 0, 0, '{"name":"job.cancelled","at":1735695600000000,"step":1,"task":"echo","queue":"default","attempt":0}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (46, 0, 0, '{"name":"job.cancelled","at":1735695600000000,"step":1,"task":"echo","queue":"default","attempt":0}');
INSERT INTO towline_history (job, seq, slot, entry) VALUES (46, 1, 1, '{"name":"job.skipped","at":1735695600000000,"step":1,"task":"echo","queue":"default","attempt":0}');
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('expiry 486b4ae653ce803aa0759ba0', 'expiries', '0000000000000000', '', '[[44,1]]', 0);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('partition 43fd4d... 362163e50022d310b6d015b0aef935f', 'ready 43fd4d count_members', '50000062a9b1fad1c000000000000000000', 'default', '[["count_members","default","43fd4d..."],"50000062a9b1fad1c000000000000000000",0]', 0);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('partition 888fbc.12.. 7bc37d127035653739a7f1bd1812f552', 'ready 888fbc quote', '50012.', 'default', '[["quote","default","888fbc.12.."],"50012.",0]', 0);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('partition 888fbc.12.. 7bc37d127035653751378ac2ece5fbf', 'ready 888fbc quote', '50012.', 'default', '[["quote","default","888fbc.12.."],"50012.",0]', 0);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('partition 90bcce..-x284e90dc050962f7. 7ad19a480e4eb55f140c46abd89b859f', 'ready 90bcce summarise', '49900062a9b1fad1c000000000000000000', 'default', '[["summarise","default","90bcce..-x284e90dc050962f7."],"49900062a9b1fad1c000000000000000000",0]', 0);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('partition 90bcce..-x5820d083e5798606. 0c277680a1be71a838edf0afc4117c22', 'ready 90bcce summarise', '50000062a9b1fad1c000000000000000000', 'default', '[["summarise","default","90bcce..-x5820d083e5798606."],"50000062a9b1fad1c000000000000000000",0]', 0);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('partition 90bcce..-xf8a9d63338668813. 139937b80829958c36c9c0cce5bc3732', 'ready 90bcce summarise', '50000062a9b1fad1c000000000000000000', 'default', '[["summarise","default","90bcce..-xf8a9d63338668813."],"50000062a9b1fad1c000000000000000000",0]', 0);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('partition 91e249..xf8a9d63338668813. 295bede941e18b863921123f230ae112', 'ready 91e249 export', '50000062a9b1fad1c000000000000000000', 'default', '[["export","default","91e249..xf8a9d63338668813."],"50000062a9b1fad1c000000000000000000",0]', 0);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('partition 988a52..242. 5d652ada104358bc', 'deferred d8066665bb72.242', '50000062a9a90a00400000000000000000a', '', '[["post","default","988a52..242."],"50000062a9a90a00400000000000000000a",1735693200000000]', 4219224545021151117);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('reset 35079899598afdbb', 'timers', '0000000000000000', '', '["a7967addb148.x5820d083e5798606",0,"timer a7967addb148.x5820d083e5798606"]', 417992743037581829);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('reset 4eacc6bf2be5df3a', 'timers', '00062a9b1fbc5e40', '', '["a7967addb148.x5820d083e5798606",0,"timer a7967addb148.x5820d083e5798606"]', 3041663026938047414);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('schedule CHKMEPBJEGNM2ORDCK', 'schedules', '00062aab5428d400aea868727c820b26', '', '{"name":"digest/acme","step":{"task":"digest","args":"{\"tenant\":\"acme\"}"},"position":{"task":"digest","spec":"0 6 * * *","zone":"Asia/Tokyo","done":1735695600000000,"next":1735765200000000,"last":null,"job":null}}', 3988895470839002530);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('schedule CHKMEPBJEGNMER3FC9ING', 'schedules', '20000000000000008f10f027174b927f', '', '{"name":"digest/globex","step":{"task":"digest","args":"{\"tenant\":\"globex\"}"},"position":{"task":"digest","spec":"0 6 * * *","zone":"Asia/Tokyo","done":1735695600000000,"next":1735765200000000,"last":null,"job":null},"paused":true}', 1826417769510737926);
INSERT INTO towline_items (name, list, sort_key, tag, body, stamp) VALUES ('timer d8066665bb72.242', 'timers', '00062a9b6733a800', '', '["d8066665bb72.242",100,null]', 1664656076940943284);
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, meta, args, output) VALUES (1, 1735693200000000, 1735693200000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'completed', 'bill', 'default', '', 102634813319498343, 1735693200000000, 1735693200000000, 1735693200000000, 'first', '{"name":"completed"}', '{"invoice":{"id":"00000000-0000-0000-0000-000000000007","total":"12.50","due":"2025-01-01T01:00:00Z","signature":"AP8="}}', '{"id":"00000000-0000-0000-0000-000000000007","total":"12.50","due":"2025-01-01T01:00:00Z","signature":"AP8="}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, key_hash, key_for, job_key, meta, args, output) VALUES (2, 1735693200000000, 1735693200000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'completed', 'echo', 'default', '', 4151333973620269810, 1735693200000000, 1735693200000000, 1735693200000000, 'first', '9a47e7779526e7ca4d48fc013922cfd2', 31536000000000, 'receipt', '{"name":"once only"}', '{"text":"it''s \"naïve\"\\ 100%\n🚢"}', '"it''s \"naïve\"\\ 100%\n🚢"');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, worker, error_type, meta, error, args) VALUES (3, 1735693200000000, 1735696800000000, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 'retrying', 'flaky', 'default', '', 248235725776070536, 1735693200000000, 'first', 'ConnectionError', '{"name":"retrying"}', '{"type":"ConnectionError","message":"the vendor is down","traceback":"Traceback (most recent call last):\n  File \"tests/release/stored/app.py\", line 38, in flaky\n    raise ConnectionError(\"the vendor is down\")\nConnectionError: the vendor is down\n"}', '{"text":"at last"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, error_type, meta, error, args) VALUES (4, 1735693200000000, 1735693200000000, 1, 1, 0, 1, 1, 0, 1, 0, 0, 0, 0, 'dead', 'doomed', 'default', '', 1724540130625931955, 1735693200000000, 1735693200000000, 1735693200000000, 'first', 'Fatal', '{"name":"dead"}', '{"type":"Fatal","message":"the card was declined","traceback":"Traceback (most recent call last):\n  File \"tests/release/stored/app.py\", line 45, in doomed\n    raise Fatal(\"the card was declined\")\ntowline._common.errors.Fatal: the card was declined\n"}', '{"text":"revived"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (5, 1735693200000000, 1735693200000000, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 'blocked', 'echo', 'default', '', '{"name":"behind the dead"}', '{"text":"healed"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, origin, meta, args, output) VALUES (6, 1735693200000000, 1735693200000000, 2, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 'completed', 'apologise', 'default', '', 1743734636832470314, 1735693200000000, 1735693200000000, 1735693200000000, 'first', 'refuse', '{"name":"fell back"}', '{}', '"sorry: never"');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, origin, meta, args, extra) VALUES (7, 1735693200000000, 1735696800000000, 2, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 'scheduled', 'echo', 'default', '', 1135601738562510756, 1735693200000000, 'relay', '{"name":"chain"}', '{"text":"onward!"}', '{"first_args":"{\"text\":\"onward\"}","step":2}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, origin, meta, args) VALUES (8, 1735693200000000, 1735693200000000, 2, 0, 0, 1, 1, 0, 0, 0, 2, 1, 0, 'blocked', 'gather', 'default', '', 4526888609758558152, 1735693200000000, 'scatter', '{"name":"fan-in"}', '{}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, worker, gate, place, error_type, meta, error, args) VALUES (9, 1735693200000000, 1735696800000000, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 'retrying', 'post', 'default', '988a52..242.', 1968029860707443089, 1735693200000000, 'first', 'd8066665bb72.242', -1, 'ConnectionError', '{"name":"first in line"}', '{"type":"ConnectionError","message":"the vendor is down","traceback":"Traceback (most recent call last):\n  File \"tests/release/stored/app.py\", line 84, in post\n    return flaky(entry)\n           ^^^^^^^^^^^^\n  File \"src/towline/_tasks/task.py\", line 116, in __call__\n    return self._fn(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"tests/release/stored/app.py\", line 38, in flaky\n    raise ConnectionError(\"the vendor is down\")\nConnectionError: the vendor is down\n"}', '{"account":42,"entry":"debit"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, gate, place, meta, args) VALUES (10, 1735693200000000, 1735693200000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'post', 'default', '988a52..242.', 'd8066665bb72.242', 1735693200000000, '{"name":"second in line"}', '{"account":42,"entry":"credit"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, meta, args, output) VALUES (11, 1735693200000000, 1735693200000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'completed', 'quote', 'default', '888fbc.11..', 2589668811679874952, 1735693200000000, 1735693200000000, 1735693200000000, 'first', '{"name":"within the rate"}', '{"tenant":1}', '1');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (12, 1735693200000000, 1735693200000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'echo', 'mail', '', '{"name":"paused"}', '{"text":"sent"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (13, 1735693200000000, 1735700400000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, -5, 'scheduled', 'echo', 'default', '', '{"name":"scheduled"}', '{"text":"later"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (14, 1735693200000000, 2307578702413693952, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'scheduled', 'echo', 'default', '', '{"name":"approval"}', '{"text":"never"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, meta, args, output) VALUES (15, 1735693200000000, 1735693200000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'completed', 'summarise', 'default', '90bcce..-xf8a9d63338668813.', 2209734710825531449, 1735693200000000, 1735693200000000, 1735693200000000, 'first', '{"name":"logged"}', '{"tenant":"acme","tokens":600}', '600');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, finished_at, kept_from, meta, args) VALUES (16, 1735693200000000, 1735693200000000, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 'cancelled', 'echo', 'default', '', 1735693200000000, 1735693200000000, '{"name":"cancelled"}', '{"text":"unwanted"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, worker, meta, args, extra) VALUES (17, 1735693200000000, 1735693200000000, 1, 1, 0, 2, 1, 0, 0, 0, 2, 1, 0, 'blocked', 'converse', 'default', '', 4101232750997346780, 1735693200000000, 'first', '{"name":"parked for children"}', '{}', '{"messages":2,"checkpoints":true,"parked":["gather","echo",0,null]}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, worker, meta, args, extra) VALUES (18, 1735693200000000, 2305843009213693952, 1, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 'scheduled', 'listen', 'default', '', 720377391521334963, 1735693200000000, 'first', '{"name":"parked for a message"}', '{}', '{"checkpoints":true,"parked":["receive","answers",0,"answers"]}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, args, output) VALUES (19, 1735693200000000, 1735693200000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'completed', 'count_members', 'default', '43fd4d...', 2690680755115549597, 1735693200000000, 1735693200000000, 1735693200000000, 'first', '{"item":1}', '2');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, meta, args, output) VALUES (20, 1735693200000000, 1735693200000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'completed', 'count_members', 'default', '43fd4d...', 2690680755115549597, 1735693200000000, 1735693200000000, 1735693200000000, 'first', '{"name":"in a full batch"}', '{"item":2}', '2');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, meta, args, output) VALUES (21, 1735693200000000, 1735693200000000, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 'completed', 'echo', 'default', '', 4098528885561359509, 1735693200000000, 1735693200000000, 1735693200000000, 'first', '{"name":"fan-in"}', '{"text":"early"}', '"early"');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (22, 1735693200000000, 1735696800000000, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 'scheduled', 'echo', 'default', '', '{"name":"fan-in"}', '{"text":"late"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, meta, args, output) VALUES (23, 1735693200000000, 1735693200000000, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 'completed', 'echo', 'default', '', 2168348775247836025, 1735693200000000, 1735693200000000, 1735693200000000, 'first', '{"name":"parked for children"}', '{"text":"early"}', '"early"');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (24, 1735693200000000, 1735696800000000, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 'scheduled', 'echo', 'default', '', '{"name":"parked for children"}', '{"text":"late"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, started_at, finished_at, kept_from, worker, tick, zone, args, output) VALUES (25, 1735695600000000, 1735695600000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'completed', 'report', 'default', '', 3686229261856696604, 1735695600000000, 1735695600000000, 1735695600000000, 'second', 1735695000000000, 'Europe/Berlin', '{}', '"2025-01-01T02:30:00+01:00"');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, holder, started_at, worker, gate, place, meta, args) VALUES (26, 1735695600000000, 1735695600000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'running', 'export', 'default', '91e249..xf8a9d63338668813.', 2881922663579540990, 3122064054239135698, 1735695600000000, 'lost', '76cff6f168b9.xf8a9d63338668813', 0, '{"name":"running"}', '{"tenant":"acme"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, token, holder, started_at, worker, meta, args) VALUES (27, 1735695600000000, 1735695600000000, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'running', 'wire', 'default', '', 2123727116681582804, 3122064054239135698, 1735695600000000, 'lost', '{"name":"at most once"}', '{}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (28, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 'pending', 'bill', 'default', '', '{"name":"pending"}', '{"invoice":{"id":"00000000-0000-0000-0000-000000000007","total":"12.50","due":"2025-01-01T01:00:00Z","signature":"AP8="}}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (29, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'repeat', 'default', '', '{"name":"by its old name"}', '{"text":"aliased"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, key_hash, job_key, meta, args) VALUES (30, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'echo', 'default', '', '18c6e15bf669febce642f37b0526dd10', 'order 7', '{"name":"keyed"}', '{"text":"unique"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, key_hash, key_for, job_key, meta, args) VALUES (31, 1735695600000000, 1735695660000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'scheduled', 'echo', 'default', '', '422706b995b8f8d8f159c5fd8e71df29', 0, 'typing', '{"name":"debounced"}', '{"text":"draft"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, fallback, args) VALUES (32, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'refuse', 'default', '', '{"name":"will fall back"}', '{"task":"apologise","args":"{}"}', '{}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (33, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'export', 'default', '91e249..xf8a9d63338668813.', '{"name":"behind the limit"}', '{"tenant":"acme"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (34, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'quote', 'default', '888fbc.12..', '{"name":"last of the rate"}', '{"tenant":2}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (35, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'quote', 'default', '888fbc.12..', '{"name":"over the rate"}', '{"tenant":2}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, finished_at, kept_from, args, output) VALUES (36, 1735695600000000, 2307578704813693952, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 'completed', 'echo', 'default', '', 1735695600000000, 1735695600000000, '{"text":"never"}', '"by hand"');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, finished_at, kept_from, args) VALUES (37, 1735695600000000, 2307578704813693952, 1, 0, 0, 1, 0, 0, 2, 0, 0, 0, 0, 'cancelled', 'echo', 'default', '', 1735695600000000, 1735695600000000, '{"text":"never"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (38, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 'blocked', 'gather', 'default', '', '{"name":"marked done"}', '{}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (39, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 'blocked', 'echo', 'default', '', '{"name":"marked to cancel"}', '{"text":"never"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (40, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 'blocked', 'echo', 'default', '', '{"name":"runs regardless"}', '{"text":"anyway"}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (41, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'summarise', 'default', '90bcce..-x5820d083e5798606.', '{"name":"overridden"}', '{"tenant":"globex","tokens":1}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (42, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'summarise', 'default', '90bcce..-xf8a9d63338668813.', '{"name":"too costly"}', '{"tenant":"acme","tokens":401}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (43, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 'pending', 'summarise', 'default', '90bcce..-x284e90dc050962f7.', '{"name":"within the cost"}', '{"tenant":"initech","tokens":399}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args, extra) VALUES (44, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'echo', 'mail', '', '{"name":"expires"}', '{"text":"stale"}', '{"expires_after":3600000000}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, meta, args) VALUES (45, 1735695600000000, 1735695600000000, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 'pending', 'count_members', 'default', '43fd4d...', '{"name":"waiting for its batch"}', '{"item":3}');
INSERT INTO towline_jobs (id, created_at, run_at, step, attempt, failures, entries, runs, ran, watched, crashes, blockers, waiting, priority, state, task, queue, part, finished_at, kept_from, meta, args, extra) VALUES (46, 1735695600000000, 1735695600000000, 1, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 'cancelled', 'echo', 'default', '', 1735695600000000, 1735695600000000, '{"name":"skipped"}', '{"text":"never"}', '{"skipped":2}');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (15, 'log', '', 0, 1, '[{"at":1735693200000000,"attempt":1,"level":"WARNING","logger":"app","message":"acme used 600 tokens"}]');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (17, 'message key', '4634c4301cf3e011a722ede126e48001', 0, 0, '0');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (17, 'message key', '993b3b0932f827580990803d81053a9b', 0, 0, '1');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (17, 'message', 'answers', 1, 0, '{"topic":"answers","at":1735693200000000,"value":"\"unread\""}');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (17, 'checkpoint', 'receive answers', 0, 1, '{"at":1735693200000000,"value":"\"read\"","source":"answers"}');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (17, 'checkpoint', 'gather echo', 0, 1, '{"at":1735693200000001,"open":true,"children":[23,24],"calls":"12e1ef7d2b5b7bfd"}');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (18, 'chunks', 'words', 2, 0, '{"values":["saved"]}');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (18, 'stream', 'words', 0, 0, '{"position":1,"token":720377391521334963,"step":1}');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (18, 'checkpoint', 'once greet', 0, 1, '{"at":1735693200000000,"value":"\"saved\"","source":"tests.release.stored.app:greet"}');
INSERT INTO towline_journal (job, kind, name, seq, step, body) VALUES (18, 'checkpoint', 'receive answers', 0, 1, '{"at":1735693200000001,"open":true,"source":"answers","until":2305843009213693952}');
INSERT INTO towline_marks (id, job, step, met) VALUES (3, 38, 1, 1);
INSERT INTO towline_marks (id, job, step, met) VALUES (4, 40, 1, 1);
INSERT INTO towline_marks (id, job, step, failed, met) VALUES (5, 39, 1, 37, 0);
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'schema', 'installation', '0123456789abcdef0123456789abcdef');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'schema', 'oldest_reader', '1');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'schema', 'version', '2');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'paused', 'mail', '');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'lock', 'definitions', '');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'apologise', '{"name":"apologise","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'bill', '{"name":"bill","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'converse', '{"name":"converse","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'count_members', '{"name":"count_members","keep":2305843009213693952,"batch":{"size":2,"wait":3600000000,"per":null}}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'digest', '{"name":"digest","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'doomed', '{"name":"doomed","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'echo', '{"name":"echo","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'export', '{"name":"export","keep":2305843009213693952,"limit":{"count":1,"per":"tenant","group":null,"ordered":false}}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'flaky', '{"name":"flaky","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'gather', '{"name":"gather","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'listen', '{"name":"listen","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'mourn', '{"name":"mourn","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'post', '{"name":"post","keep":2305843009213693952,"limit":{"count":1,"per":"account","group":null,"ordered":true}}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'quote', '{"name":"quote","keep":2305843009213693952,"rate":{"count":2,"seconds":2592000.0,"per":null,"group":"vendor","cost":null},"fair_by":"tenant"}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'refuse', '{"name":"refuse","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'relay', '{"name":"relay","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'repeat', '{"name":"echo","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'report', '{"name":"report","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'scatter', '{"name":"scatter","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'summarise', '{"name":"summarise","keep":2305843009213693952,"limit":{"count":5,"per":null,"group":"models","ordered":false},"rate":{"count":1000,"seconds":2592000.0,"per":null,"group":null,"cost":"tokens"},"more_limits":[{"count":1,"per":"tenant","group":"plan","ordered":false}]}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task', 'wire', '{"name":"wire","keep":2305843009213693952}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'apologise', '{"output":{"type":"string"},"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'bill', '{"output":{"$ref":"#/$defs/Invoice","$defs":{"Invoice":{"title":"Invoice","type":"object","properties":{"id":{"type":"string","format":"uuid"},"total":{"type":"string","format":"decimal"},"due":{"type":"string"},"signature":{"type":"string","contentEncoding":"base64"}},"required":["id","total","due","signature"]}}},"args":{"invoice":{"$ref":"#/$defs/Invoice","$defs":{"Invoice":{"title":"Invoice","type":"object","properties":{"id":{"type":"string","format":"uuid"},"total":{"type":"string","format":"decimal"},"due":{"type":"string"},"signature":{"type":"string","contentEncoding":"base64"}},"required":["id","total","due","signature"]}}}},"required":["invoice"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'converse', '{"output":{"type":"array","items":{"anyOf":[{"type":"string"},{"type":"null"}]}},"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'count_members', '{"output":{"type":"integer"},"args":{"item":{"type":"integer"}},"required":["item"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'digest', '{"output":{"type":"string"},"args":{"tenant":{"type":"string"}},"required":["tenant"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'doomed', '{"output":{"type":"string"},"args":{"text":{"type":"string"}},"required":["text"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'echo', '{"output":{"type":"string"},"args":{"text":{"type":"string"}},"required":["text"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'export', '{"output":{"type":"string"},"args":{"tenant":{"type":"string"}},"required":["tenant"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'flaky', '{"output":{"type":"string"},"args":{"text":{"type":"string"}},"required":["text"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'gather', '{"output":{"type":"array","items":{"type":"string"}},"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'listen', '{"output":{"type":"array","items":{"anyOf":[{"type":"string"},{"type":"null"}]}},"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'mourn', '{"output":{"type":"integer"},"args":{"job_id":{"type":"integer"}},"required":["job_id"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'post', '{"output":{"type":"string"},"args":{"account":{"type":"integer"},"entry":{"type":"string"}},"required":["account","entry"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'quote', '{"output":{"type":"integer"},"args":{"tenant":{"type":"integer"}},"required":["tenant"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'refuse', '{"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'relay', '{"output":{"type":"string"},"args":{"text":{"type":"string"}},"required":["text"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'repeat', '{"output":{"type":"string"},"args":{"text":{"type":"string"}},"required":["text"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'report', '{"output":{"type":"string"},"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'scatter', '{"output":{"type":"array","items":{"type":"string"}},"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'summarise', '{"output":{"type":"integer"},"args":{"tenant":{"type":"string"},"tokens":{"type":"integer"}},"required":["tenant","tokens"],"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'task types', 'wire', '{"closed":true}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'schedule call', 'report', '{"step":{"task":"report","args":"{}"},"missed":"all","overlap":false,"beside":["report","echo","bill","flaky","converse","listen","count_members"]}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'lock', 'count_members', '');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'lock', 'd8066665bb72', '');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'lock', '9e51f5b6a7d7', '');
INSERT INTO towline_records (put_at, expires_at, kind, name, body) VALUES (1735693200000000, 1738285200000000, 'rate', '9e51f5b6a7d7.', '[[1735693200000000,1]]');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'lock', '6f67b44599cb', '');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'lock', 'a7967addb148', '');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735693200000000, 'lock', 'd7a73ea0d3bc', '');
INSERT INTO towline_records (put_at, expires_at, kind, name, body) VALUES (1735693200000000, 1743469200000000, 'gate', 'a7967addb148.xf8a9d63338668813', '{"claims":[[15,2209734710825531449]]}');
INSERT INTO towline_records (put_at, expires_at, kind, name, body) VALUES (1735693200000000, 1738285200000000, 'rate', '6f67b44599cb.', '[[1735693200000000,600]]');
INSERT INTO towline_records (put_at, expires_at, kind, name, body) VALUES (1735693200000000, 1743469200000000, 'batches', '2690680755115549597', '[[19,20]]');
INSERT INTO towline_records (put_at, expires_at, kind, name, body) VALUES (1735693200000000, 1735779660000000, 'minute', '28928220', '{"started":17,"succeeded":11,"failed":4,"waited":0}');
INSERT INTO towline_records (put_at, expires_at, kind, name, body) VALUES (1735695600000000, 1743557400000000, 'schedule', 'report', '{"task":"report","spec":"30 2 * * *","zone":"Europe/Berlin","done":1735695000000000,"next":1735781400000000,"last":1735695000000000,"job":25}');
INSERT INTO towline_records (put_at, expires_at, kind, name, body) VALUES (1735695600000000, 1735782060000000, 'minute', '28928260', '{"started":1,"succeeded":1,"failed":0,"waited":0}');
INSERT INTO towline_records (put_at, expires_at, kind, name, body) VALUES (1735695600000000, 1735699230000000, 'beat', '3122064054239135698', '{"fresh_for":2400000,"kind":"e513d371505a0617","at":0}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735695600000000, 'worker', '3122064054239135698', '{"id":"lost","host":"host","pid":4242,"concurrency":2,"tasks":{"echo":[30000000,null],"repeat":[30000000,null],"bill":[30000000,null],"flaky":[30000000,null],"doomed":[30000000,null],"refuse":[30000000,null],"apologise":[30000000,null],"relay":[30000000,null],"scatter":[30000000,null],"gather":[30000000,null],"export":[30000000,null],"post":[30000000,null],"quote":[30000000,null],"report":[30000000,null],"summarise":[30000000,null],"mourn":[30000000,null],"wire":[30000000,null],"digest":[30000000,null],"converse":[30000000,null],"listen":[30000000,null],"count_members":[30000000,null]},"queues":null,"schedules":{"report":"30 2 * * * Europe/Berlin"},"signatures":{"export":"91e249","post":"988a52","quote":"888fbc","summarise":"90bcce","count_members":"43fd4d"},"features":["several rules","batches","logs","costs","at_most_once","on_dead","only_on","overrides","Throttled","expires","schedules made at run time","paused schedules","durable functions","inherit"],"uses":["several rules","batches","logs","costs","at_most_once","on_dead"],"policies":{"echo":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"repeat":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"bill":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"flaky":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"doomed":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"refuse":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"apologise":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"relay":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"scatter":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"gather":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"export":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"post":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"quote":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"report":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"summarise":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"mourn":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"wire":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0,"at_most_once":true,"on_dead":{"task":"mourn","args":""}},"digest":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"converse":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"listen":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0},"count_members":{"delay":3600000000,"multiplier":2.0,"max_delay":3600000000,"jitter":0.0}},"started_at":1735695600000000,"rules":{"export":{"name":"export","keep":2305843009213693952,"limit":{"count":1,"per":"tenant","group":null,"ordered":false}},"post":{"name":"post","keep":2305843009213693952,"limit":{"count":1,"per":"account","group":null,"ordered":true}},"quote":{"name":"quote","keep":2305843009213693952,"rate":{"count":2,"seconds":2592000.0,"per":null,"group":"vendor","cost":null},"fair_by":"tenant"},"summarise":{"name":"summarise","keep":2305843009213693952,"limit":{"count":5,"per":null,"group":"models","ordered":false},"rate":{"count":1000,"seconds":2592000.0,"per":null,"group":null,"cost":"tokens"},"more_limits":[{"count":1,"per":"tenant","group":"plan","ordered":false}]},"count_members":{"name":"count_members","keep":2305843009213693952,"batch":{"size":2,"wait":3600000000,"per":null}}}}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735695600000000, 'lock', '76cff6f168b9', '');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735695600000000, 'progress', '26', '{"step":1,"progress":{"done":3,"total":10,"note":"d81cb1396a3436c25c6d2c2185b33f03"},"started_at":1735695600000000}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735695600000000, 'progress', '27', '{"step":1,"progress":{"done":1,"total":2,"note":null},"started_at":1735695600000000}');
INSERT INTO towline_records (put_at, kind, name, body) VALUES (1735695600000000, 'override', '447ead8e215d2b75.x5820d083e5798606', '{"name":"plan","count":0,"value":"globex","until":null}');
