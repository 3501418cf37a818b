// Runs Perfetto's trace processor, which is built as a web worker and lies in the working folder.
// It takes a TraceProcessorRpcStream on stdin, and writes the answers to stdout.
const fs = require("fs");

class XMLHttpRequest {
  open(method, name) {
    this.response = fs.readFileSync(name);
  }
  send() {}
}

Object.assign(globalThis, { self: globalThis, WorkerGlobalScope: class {}, location: { href: "" }, XMLHttpRequest });
console.log = console.error;
// It refuses to run where it sees Node's `process`.
new Function("process", fs.readFileSync("engine_bundle.js", "utf8"))();

const answers = [];
const port = { postMessage: (answer) => answers.push(answer) };
self.onmessage({ data: port });
setImmediate(() => {
  port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) });
  process.stdout.write(Buffer.concat(answers));
});
