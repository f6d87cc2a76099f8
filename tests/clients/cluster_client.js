// node-redis's cluster client, as a worker of test_cluster_clients.py: cluster_client.js NAME PORT...
//
// Version 4.5 looks for a slot's new owner only after MOVED, and waits for a dead node without end.
// So it must not reconnect, and after an error it is replaced, starting from the next seed.
const { setTimeout: sleep } = require("timers/promises");
const { createCluster } = require("redis");

const KEY_COUNT = 16;
const [name, ...ports] = process.argv.slice(2);
let item = 0;

async function work(cluster) {
  await cluster.connect();
  for (; ; item++) {
    await sleep(50);
    for (let number = 0; number < KEY_COUNT; number++) {
      const key = `${name}:${number}`;
      await cluster.bf.add(key, `${item}`);
      console.log((await cluster.bf.exists(key, `${item}`)) ? "added" : "denied", key, `${item}`);
    }
  }
}

(async () => {
  for (let attempt = 0; ; attempt++, item++) {
    const cluster = createCluster({
      rootNodes: [{ url: `redis://127.0.0.1:${ports[attempt % ports.length]}` }],
      defaults: { socket: { reconnectStrategy: () => new Error("not reconnecting") } },
    });
    // An error event without a listener would end the process.
    cluster.on("error", () => {});
    await work(cluster).catch((error) => console.log("error", error.message));
    await cluster.disconnect().catch(() => {});
    await sleep(100);
  }
})();
