// BullMQ, which keeps completed jobs by default.
const { Queue, Worker } = require("bullmq");
const Redis = require("ioredis");
const { settings, hit, main } = require("./protocol.cjs");

const connection = new Redis(settings.url, { maxRetriesPerRequest: null });

main({
  async producer() {
    const queue = new Queue("bench", { connection });
    return [
      (sent) => queue.add("noop", { sent }),
      (count) => queue.addBulk(Array.from({ length: count }, () => ({ name: "noop", data: { sent: 0 } }))),
    ];
  },
  worker: () => new Worker("bench", async (job) => hit(job.data.sent), { connection, concurrency: settings.concurrency }),
});
