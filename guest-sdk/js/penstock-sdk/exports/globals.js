// Mends the engine's globals. It is loaded in a component alone, ahead of the plugin.

/** @import { Tls } from "../http.js" */
import * as https from "penstock:plugin/https@0.1.0";

import { Fatal, InvalidConfig, Transient } from "../errors.js";
import { host } from "../http.js";

/** @type {Record<string, string>} */
const TLS_ADVICE = {
  "unknown-issuer": "; give the client the certificate of the authority that signed it",
  "not-tls": "; check the URL's scheme and port",
  "client-cert-refused": "; it must be within its dates, and from an authority that it trusts",
};

const plainFetch = globalThis.fetch;

/** @type {Map<string, number>} */
const configured = new Map();
let requests = 0;

/** @param {Tls} tls */
function configure({ ca, cert, key }) {
  const name = JSON.stringify([ca, cert, key]);
  if (key && !cert) throw new InvalidConfig("a client key needs its certificate");
  try {
    const client = cert ? { cert, key: key || cert } : undefined;
    if (!configured.has(name)) configured.set(name, https.configure(ca || undefined, client));
  } catch (thrown) {
    const { payload } = /** @type {{ payload?: https.Fault }} */ (thrown);
    if (!payload) throw thrown;
    throw new InvalidConfig(`cannot use the certificates (${payload.code}): ${payload.message}`);
  }
  return configured.get(name);
}

/**
 * The engine gives no reason for a failure, and takes a body that was cut off for a whole one.
 * @param {number} number
 * @param {string} url
 */
function throwAnyFault(number, url) {
  const fault = https.faultOf(number);
  if (!fault) return;
  const [{ code, message }, server] = [fault, new URL(url).host];
  if (code === "denied") throw new InvalidConfig(`cannot connect to ${server}`);
  if (code === "unavailable" || code === "broken") {
    throw new Transient("unavailable", `the request to ${server} failed: ${message}`);
  }
  throw new Fatal("tls-failed", `TLS with ${server} failed: ${message}${TLS_ADVICE[code] ?? ""}`);
}

host.checkTls = configure;

globalThis.fetch = async (input, /** @type {RequestInit & { tls?: Tls } | undefined} */ init) => {
  const request = new Request(input, init);
  const number = (requests = (requests + 1) >>> 0);
  request.headers.set("penstock-request", String(number));
  if (init?.tls) request.headers.set("penstock-tls", String(configure(init.tls)));
  const check = () => throwAnyFault(number, request.url);
  const response = await plainFetch(request).catch((error) => {
    check();
    throw error;
  });
  for (const name of /** @type {const} */ (["arrayBuffer", "blob", "json", "text"])) {
    const read = response[name].bind(response);
    Object.assign(response, { [name]: () => read().finally(check) });
  }
  return response;
};

// With no `Intl`, these would ignore a time zone and give the time in UTC.
for (const name of /** @type {const} */ ([
  "toLocaleString",
  "toLocaleDateString",
  "toLocaleTimeString",
])) {
  const plain = Date.prototype[name];
  Date.prototype[name] = function (/** @type {any[]} */ ...given) {
    const zone = given[1]?.timeZone ?? "UTC";
    if (zone !== "UTC") {
      throw new InvalidConfig(
        `the engine has no time zones, such as ${zone}; use a package that has its own`,
      );
    }
    return plain.call(this);
  };
}
