// A second make of OPC UA server for the tests: node server.js PORT FOLDER
// It answers each line of JSON on its input with one line that starts with "=", and ends when the input does.
const readline = require("node:readline");
const ua = require("node-opcua");

const [port, folder] = process.argv.slice(2);
const answer = (value) => console.log(`=${JSON.stringify(value ?? null)}`);

async function main() {
  const server = new ua.OPCUAServer({
    port: Number(port),
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    securityModes: [ua.MessageSecurityMode.None, ua.MessageSecurityMode.SignAndEncrypt],
    securityPolicies: [ua.SecurityPolicy.None, ua.SecurityPolicy.Aes256_Sha256_RsaPss],
    serverCertificateManager: new ua.OPCUACertificateManager({
      rootFolder: `${folder}/pki`,
      automaticallyAcceptUnknownCertificate: false,
    }),
    userCertificateManager: new ua.OPCUACertificateManager({ rootFolder: `${folder}/users` }),
    userManager: { isValidUser: (user, password) => user === "mts" && password === "open sesame" },
    serverCapabilities: { operationLimits: { maxNodesPerRead: 2, maxNodesPerWrite: 2, maxNodesPerHistoryReadData: 2 } },
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const variables = {};
  const commands = {
    add(name, dataType, value, access, history) {
      variables[name] = space.getOwnNamespace().addVariable({
        organizedBy: space.rootFolder.objects,
        nodeId: `s=${name}`,
        browseName: name,
        dataType,
        accessLevel: access,
        userAccessLevel: access,
      });
      if (history) space.installHistoricalDataNode(variables[name], { maxOnlineValues: 10000 });
      if (value !== null) commands.set(name, dataType, [[value, "Good", Date.now()]]);
    },
    async set(name, dataType, entries) {
      for (const [value, status, time] of entries) {
        variables[name].setValueFromSource({ dataType, value }, ua.StatusCodes[status], new Date(time));
      }
      await new Promise(setImmediate);
    },
    get: (name) => variables[name].readValue().value.value,
    started: (time) => void (server.engine.serverStatus.startTime = new Date(time)),
    trust: (file) => server.serverCertificateManager.trustCertificate(require("node:fs").readFileSync(file)),
  };
  await server.start();
  answer(server.certificateFile);
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, ...words] = JSON.parse(line);
    answer(await commands[command](...words));
  }
  process.exit();
}

main();
