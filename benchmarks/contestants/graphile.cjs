// Graphile Worker with its documented batching on. It deletes a job when it completes.
const { run, runMigrations, makeWorkerUtils, Logger } = require("graphile-worker");
const { settings, hit, main } = require("./protocol.cjs");

const base = { connectionString: settings.url, logger: new Logger(() => () => {}) };

main({
  setup: () => runMigrations(base),
  async producer() {
    const utils = await makeWorkerUtils(base);
    return [
      (sent) => utils.addJob("noop", { sent }),
      (count) => utils.addJobs(Array.from({ length: count }, () => ({ identifier: "noop", payload: { sent: 0 } }))),
    ];
  },
  worker: () =>
    run({
      ...base,
      concurrency: settings.concurrency,
      maxPoolSize: 25,
      parsedCronItems: [],
      taskList: { noop: async ({ sent }) => hit(sent) },
      preset: {
        worker: { localQueue: { size: settings.batch ?? 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 },
      },
    }),
});
