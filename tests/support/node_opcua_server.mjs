// An OPC UA server that shares no code with asyncua. tests/support/node_opcua.py drives it.
// Each line on standard input is a command, answered with the count.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [packages, folder, ...numbers] = process.argv.slice(2);
const [port, tags, hz, firstCount] = numbers.map(Number);
const ua = createRequire(`${packages}/`)("node-opcua");
const { DataType, StatusCodes, VariantArrayType } = ua;

const certificates = (name) =>
  new ua.OPCUACertificateManager({
    rootFolder: `${folder}/${name}`,
    automaticallyAcceptUnknownCertificate: true,
  });
const server = new ua.OPCUAServer({
  port,
  host: "127.0.0.1",
  hostname: "127.0.0.1",
  registerServerMethod: ua.RegisterServerMethod.HIDDEN,
  serverCertificateManager: certificates("pki"),
  userCertificateManager: certificates("users"),
  userManager: { isValidUser: (name, password) => name === "edge" && password === "ua-s3cret" },
  maxConnectionsPerEndpoint: 100,
  serverCapabilities: { maxSessions: 100, operationLimits: { maxMonitoredItemsPerCall: 100 } },
});
await server.initialize();
const space = server.engine.addressSpace;
const plant = space.registerNamespace("urn:plant");
const object = (browseName) => plant.addObject({ organizedBy: space.rootFolder.objects, browseName });

const machine = object("Machine");
const counters = Array.from({ length: tags }, (_, i) =>
  plant.addVariable({
    componentOf: machine,
    nodeId: `i=${10000 + i}`,
    browseName: `c${i}`,
    dataType: "Double",
    minimumSamplingInterval: 0,
  }),
);

const kinds = object("Kinds");
function constant(browseName, value, dataType = DataType[value.dataType]) {
  const valueRank = value.arrayType === VariantArrayType.Array ? 1 : -1;
  plant.addVariable({ componentOf: kinds, browseName, dataType, valueRank }).setValueFromSource(value);
}
const scalar = VariantArrayType.Scalar;
constant("uint64", { dataType: DataType.UInt64, arrayType: scalar, value: [0xffffffff, 0xffffffff] });
constant("serial", { dataType: DataType.String, value: "000123" });
constant("nan", { dataType: DataType.Double, value: NaN });
constant("curve", { dataType: DataType.Float, arrayType: VariantArrayType.Array, value: [0.5, 1.5] });
const range = { dataType: DataType.ExtensionObject, value: new ua.Range({ low: 1, high: 2 }) };
constant("range", range, "Range");
plant
  .addAnalogDataItem({
    componentOf: kinds,
    browseName: "temperature",
    description: "Melt temperature",
    dataType: "Double",
    engineeringUnits: ua.standardUnits.degree_celsius,
    engineeringUnitsRange: { low: 0, high: 800 },
  })
  .setValueFromSource({ dataType: DataType.Double, value: 680 });

let count = firstCount;
let timer;
function publish() {
  const time = new Date();
  for (const counter of counters) {
    counter.setValueFromSource({ dataType: DataType.Double, value: count }, StatusCodes.Good, time);
  }
}
const commands = {
  resume() {
    timer = setInterval(() => publish(++count), 1000 / hz);
  },
  pause: () => clearInterval(timer),
  count() {},
  historize: () => counters.forEach((one) => space.installHistoricalDataNode(one)),
};

publish();
await server.start();
for await (const line of createInterface({ input: process.stdin })) {
  commands[line]();
  console.log(`count ${count}`);
}
process.exit();
