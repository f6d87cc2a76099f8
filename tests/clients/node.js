// Prints what a batch, a check, a transaction and BF.INFO give. test_tools.py compares it.
const { createClient } = require("redis");

const show = (answers) => console.log(JSON.stringify(answers.map(Number)));

(async () => {
  const client = createClient({ url: `redis://:secret@127.0.0.1:${process.argv[2]}/2` });
  await client.connect();
  await client.bf.reserve("f", 0.001, 1000, { EXPANSION: 4 });
  show(await client.bf.mAdd("f", ["a", "b", "a"]));
  show(await Promise.all([client.bf.exists("f", "a"), client.bf.exists("f", "c")]));
  show(await client.multi().bf.add("f", "c").expire("f", 100).exec());
  console.log(String((await client.bf.info("f")).capacity));
  await client.quit();
})();
