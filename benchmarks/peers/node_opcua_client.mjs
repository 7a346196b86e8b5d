// node-opcua's client, with a listener that only counts.
import { createRequire } from "node:module";

const [packages, url, tags] = process.argv.slice(2);
const ua = createRequire(`${packages}/`)("node-opcua");

const client = ua.OPCUAClient.create({ endpointMustExist: false });
await client.connect(url);
const session = await client.createSession();
const index = (await session.readNamespaceArray()).indexOf("urn:plant");
const subscription = await session.createSubscription2({
  requestedPublishingInterval: 500,
  requestedLifetimeCount: 1200,
  requestedMaxKeepAliveCount: 10,
  publishingEnabled: true,
});
const items = Array.from({ length: Number(tags) }, (_, i) => ({
  nodeId: `ns=${index};i=${10000 + i}`,
  attributeId: ua.AttributeIds.Value,
}));
const sampling = { samplingInterval: 0, queueSize: 6000, discardOldest: true };
let count = 0;
for (let start = 0; start < items.length; start += 100) {
  const chunk = items.slice(start, start + 100);
  const group = await subscription.monitorItems(chunk, sampling, ua.TimestampsToReturn.Both);
  group.on("changed", () => count++);
}
setInterval(() => {
  const { user, system } = process.cpuUsage();
  console.log("counted", count, (user + system) / 1e6);
}, 250);
