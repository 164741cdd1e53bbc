// Listens for TCP connections through WASI's sockets. Only `write` waits.

/** @import { Connection, Listener } from "../plugin.js" */
import { instanceNetwork } from "wasi:sockets/instance-network@0.2.0";
import { createTcpSocket } from "wasi:sockets/tcp-create-socket@0.2.0";

import { Transient } from "../errors.js";
import { local } from "./common.js";

const READ_BYTES = 65536n;

/** The most that WASI takes in a write that waits. */
const WRITE_BYTES = 4096;

const DISPOSE = /** @type {typeof Symbol.dispose} */ (Symbol.dispose ?? Symbol.for("dispose"));

const encoder = new TextEncoder();

// jco's bindings use a class for each resource, but define none for one that has no methods.
instanceNetwork.constructor("globalThis.import_network_0_2_0$Network ??= class {}")();

/** @type {unknown} */
let network;

/**
 * Binds at the first `accept`, so that a check does not take the port from a running pipeline.
 * @param {string} address
 * @returns {Listener}
 */
export function listen(address) {
  /** @type {any} */
  let socket;
  return {
    accept() {
      try {
        socket ??= bind(address);
        return connection(socket.accept());
      } catch (thrown) {
        const code = codeOf(thrown);
        if (code === "would-block" || code === "connection-aborted") return null;
        throw new Transient("unavailable", `cannot listen on ${address}: ${code}`);
      }
    },
  };
}

/** @param {string} text */
function bind(text) {
  const address = parse(text);
  const socket = createTcpSocket(address.tag);
  const ready = socket.subscribe();
  try {
    socket.startBind((network ??= instanceNetwork()), address);
    ready.block();
    socket.finishBind();
    socket.startListen();
    ready.block();
    socket.finishListen();
  } catch (thrown) {
    drop(ready, socket);
    throw thrown;
  }
  drop(ready);
  return socket;
}

/**
 * The address is a grant's, and so well formed.
 * @param {string} text
 */
function parse(text) {
  const colon = text.lastIndexOf(":");
  const [ip, port] = [text.slice(0, colon), Number(text.slice(colon + 1))];
  if (!ip.startsWith("["))
    return { tag: "ipv4", val: { port, address: ip.split(".").map(Number) } };
  const halves = ip.slice(1, -1).split("::");
  const [head, tail = []] = halves.map((half) => (half ? half.split(":") : []));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail];
  const address = groups.map((group) => parseInt(group, 16));
  return { tag: "ipv6", val: { port, address, flowInfo: 0, scopeId: 0 } };
}

/**
 * @param {any[]} accepted
 * @returns {Connection}
 */
function connection([socket, input, output]) {
  let isOpen = true;
  /**
   * Gives null if the other side has gone.
   * @template T
   * @param {() => T} act
   */
  function ifOpen(act) {
    try {
      return isOpen ? act() : null;
    } catch (thrown) {
      drop(codeOf(thrown).val);
      return null;
    }
  }
  return {
    read: () => ifOpen(() => local(input.read(READ_BYTES))),
    write(data) {
      const bytes = typeof data === "string" ? encoder.encode(data) : data;
      const written = ifOpen(() => {
        for (let at = 0; at < bytes.length; at += WRITE_BYTES) {
          output.blockingWriteAndFlush(bytes.slice(at, at + WRITE_BYTES));
        }
      });
      return written !== null;
    },
    close() {
      if (isOpen) drop(input, output, socket);
      isOpen = false;
    },
  };
}

/**
 * WASI's error, of which the bindings make an exception. Any other is thrown again.
 * @param {any} thrown
 */
function codeOf(thrown) {
  if (thrown?.payload === undefined) throw thrown;
  return thrown.payload;
}

/** @param {any[]} resources */
function drop(...resources) {
  for (const resource of resources) resource?.[DISPOSE]();
}
