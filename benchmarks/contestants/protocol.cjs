// The Node twin of protocol.py and __main__.py.
const { openSync, writeSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");

const settings = JSON.parse(process.env.BENCH_SETTINGS);
const pipe = openSync(settings.pipe, "w");
const now = () => Number(process.hrtime.bigint()) / 1e9;
const say = (...words) => writeSync(pipe, `${words.join(" ")}\n`);
let starts = 0;

function hit(sent) {
  starts += 1;
  if (sent) say("waited", now() - sent);
  if (starts === 1 || starts === settings.expected || starts % settings.report_every === 0) say("start", starts, now());
  if (settings.expected && starts > settings.expected) say("extra", starts);
}

const producers = {
  async bulk(one, many) {
    for (let done = 0; done < settings.jobs; done += settings.chunk) {
      await many(Math.min(settings.chunk, settings.jobs - done));
    }
    return settings.jobs;
  },
  async single(one) {
    const deadline = now() + settings.seconds;
    let count = 0;
    for (; now() < deadline; count++) await one(0);
    return count;
  },
  async paced(one) {
    await sleep(300);
    for (let count = 0; count < settings.samples; count++) {
      await sleep(5 + Math.random() * 20);
      await one(now());
    }
    await sleep(50);
    return settings.samples;
  },
};

async function main({ setup, producer, worker }) {
  if (settings.mode === "worker") return worker();
  if (settings.mode === "setup") {
    await setup?.();
  } else {
    const [one, many] = await producer();
    await one(0);
    const began = now();
    const count = await producers[settings.mode](one, many);
    say("enqueued", count + 1, count, now() - began);
  }
  process.exit(0);
}

module.exports = { settings, hit, main };
