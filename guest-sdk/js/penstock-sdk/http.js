// HTTP and HTTPS through `fetch`, with each failure as a `PluginError` of the right cause.

import { BadRecord, Fatal, InvalidConfig, Transient } from "./errors.js";

/** A server cannot hold a pipeline up for longer than this at a time. */
const MAX_RETRY_AFTER_MS = 300_000;

/** Enough for an API's own error, and little enough to keep with each dead letter. */
const DETAIL_LENGTH = 1024;
const QUOTE_LENGTH = 200;

/** Hiding anything shorter would garble a response. A key in a path is longer than most words. */
const MIN_SECRET_LENGTH = 4;
const MIN_PATH_SECRET_LENGTH = 16;
const PUBLIC_HEADERS = ["accept", "content-type", "user-agent"];

/** The share of a token's life after which it is renewed. */
const RENEW_AT = 0.9;

/**
 * PEM text: the authorities to trust in place of the public ones, and a client's certificate and its
 * key, which may be in `cert`. In a component, `fetch` itself takes these as its option `tls`.
 * @typedef {{ ca?: string, cert?: string, key?: string }} Tls
 */

/**
 * OAuth 2.0 client credentials.
 * @typedef {object} OAuth
 * @property {string} tokenUrl
 * @property {string} clientId
 * @property {string} clientSecret
 * @property {string} [scope]
 * @property {Record<string, string>} [params] More fields of the request, such as `audience`.
 * @property {boolean} [inBody] Whether the id and the secret go there, and not in a Basic header.
 */

/**
 * @typedef {object} HttpOptions
 * @property {Tls} [tls]
 * @property {OAuth} [oauth]
 * @property {Record<string, string>} [headers] For every request.
 * @property {number[]} [badRecordStatuses]
 * @property {number[]} [allowedStatuses]
 */

/** A component replaces this, so that a bad certificate is found when the plugin opens. */
export const host = { checkTls: (/** @type {Tls} */ _tls) => {} };

/**
 * `fetch` for one server, in which any status but a 2xx throws.
 *
 * 408, 429 and 5xx are `Transient`, those in `badRecordStatuses` are `BadRecord`, those in
 * `allowedStatuses` are returned, and the rest are `Fatal`. Redirects are not followed.
 */
export class HttpClient {
  #url;
  #options;
  /** @type {Promise<string> | null} */
  #token = null;
  #expiry = 0;

  /**
   * @param {string} url
   * @param {HttpOptions} [options]
   */
  constructor(url, options = {}) {
    this.#url = parse(url);
    this.#options = options;
    if (options.oauth) parse(options.oauth.tokenUrl);
    if (options.tls) host.checkTls(options.tls);
  }

  /**
   * Gives the response once all of its body has arrived.
   * @param {string | URL} target Resolved against `url` as a link would be. It must stay there.
   * @param {RequestInit & { query?: Record<string, unknown> }} [init] `query` leaves nulls out.
   */
  async fetch(target = "", { query = {}, ...init } = {}) {
    const { oauth, badRecordStatuses, allowedStatuses = [] } = this.#options;
    const url = new URL(target, this.#url);
    if (url.origin !== this.#url.origin) {
      const why = `a request for ${this.#url.host} leads elsewhere, and credentials stay there`;
      throw new Fatal("redirected", why);
    }
    for (const [name, value] of Object.entries(query)) {
      if (value !== null && value !== undefined) url.searchParams.set(name, String(value));
    }
    const headers = new Headers(this.#options.headers);
    for (const [name, value] of new Headers(init.headers)) headers.set(name, value);
    const send = async () => {
      if (oauth) headers.set("authorization", `Bearer ${await this.#bearer(oauth)}`);
      return this.#send(url, { ...init, headers });
    };
    const isOld = performance.now() < this.#expiry;
    let response = await send();
    // A token can be revoked before its time. A stream cannot be sent twice.
    if (response.status === 401 && isOld && !(init.body instanceof ReadableStream)) {
      this.#expiry = 0;
      response = await send();
    }
    if (response.ok || allowedStatuses.includes(response.status)) return response;
    throw await statusError(response, url, secretsOf(url, headers), badRecordStatuses);
  }

  /**
   * @param {URL} url
   * @param {RequestInit} init
   */
  async #send(url, init) {
    const options = { ...init, redirect: /** @type {const} */ ("manual"), tls: this.#options.tls };
    const live = await fetch(url.href, options);
    const body = await live.arrayBuffer();
    const { status, headers } = live;
    const response = new Response(body.byteLength > 0 ? body : null, { status, headers });
    const read = response.json.bind(response);
    const json = () =>
      read().catch(() => {
        throw new Fatal("unreadable-answer", `${url.host} answered ${status}, but not in JSON`);
      });
    return Object.assign(response, { json });
  }

  /**
   * Requests that are under way together share one renewal.
   * @param {OAuth} oauth
   */
  #bearer(oauth) {
    if (!this.#token || performance.now() >= this.#expiry) {
      this.#expiry = Infinity;
      this.#token = this.#renew(oauth).catch((error) => {
        this.#expiry = 0;
        throw error;
      });
    }
    return this.#token;
  }

  /** @param {OAuth} oauth */
  async #renew({ tokenUrl, clientId, clientSecret, scope, params, inBody }) {
    const form = new URLSearchParams({ grant_type: "client_credentials", ...params });
    const headers = new Headers({ accept: "application/json" });
    headers.set("content-type", "application/x-www-form-urlencoded");
    if (scope) form.set("scope", scope);
    if (inBody) {
      form.set("client_id", clientId);
      form.set("client_secret", clientSecret);
    } else {
      const login = [clientId, clientSecret].map(encodeURIComponent).join(":");
      headers.set("authorization", `Basic ${btoa(login)}`);
    }
    const [url, asked] = [new URL(tokenUrl), performance.now()];
    const response = await this.#send(url, { method: "POST", headers, body: String(form) });
    if (response.status !== 200) {
      const error = await statusError(response, url, [clientSecret, ...secretsOf(url, headers)]);
      error.message = `cannot get a token: ${error.message}`;
      if (error instanceof Fatal) error.code = "unauthorized";
      throw error;
    }
    /** @type {any} */
    const answer = await response.json().catch(() => null);
    if (typeof answer?.access_token !== "string") {
      const why = `${url.host} answered with no access_token; check the token URL`;
      throw new Fatal("unauthorized", why);
    }
    this.#expiry = asked + (Number(answer.expires_in) || Infinity) * 1000 * RENEW_AT;
    return /** @type {string} */ (answer.access_token);
  }
}

/** @param {string} text */
function parse(text) {
  try {
    const url = new URL(text);
    if (/^https?:$/.test(url.protocol) && !url.username && !url.password) return url;
  } catch {
    // Its message would quote the URL, which may be a secret.
  }
  throw new InvalidConfig("a URL must begin with http:// or https://, and name a host and no user");
}

/**
 * A status that is not known to blame a record never skips any.
 * @param {number} status
 * @param {number[]} blaming
 * @returns {[typeof BadRecord | typeof Transient | typeof Fatal, string]}
 */
function classify(status, blaming) {
  if (blaming.includes(status)) {
    return [BadRecord, status === 413 ? "record-too-large" : "invalid-record"];
  }
  if ([408, 429].includes(status) || status >= 500) return [Transient, "unavailable"];
  if ([401, 403, 407].includes(status)) return [Fatal, "unauthorized"];
  if ([404, 410].includes(status)) return [Fatal, "unknown-topic"];
  return [Fatal, status < 400 ? "redirected" : "request-refused"];
}

/**
 * @param {Response} response
 * @param {URL} url
 * @param {string[]} secrets
 * @param {number[]} [blaming]
 */
async function statusError(response, url, secrets, blaming = []) {
  const [Kind, code] = classify(response.status, blaming);
  const said = new TextDecoder().decode(await response.arrayBuffer());
  const body = hide(said, secrets).slice(0, DETAIL_LENGTH);
  const quote = body.replace(/\s+/g, " ").trim().slice(0, QUOTE_LENGTH);
  let message = `${url.host} answered ${response.status}${quote && `: ${quote}`}`;
  if (code === "redirected") message += "; redirects are not followed, so use the final address";
  /** @type {Record<string, string>} */
  const details = { "http.status": String(response.status), "http.body": body };
  const asked = response.headers.get("retry-after") ?? "";
  const wait = Math.max(/^\d+$/.test(asked) ? +asked * 1000 : Date.parse(asked) - Date.now(), 0);
  if (Number.isNaN(wait)) return new Kind(code, message, { details });
  details["http.retry_after"] = String(Math.round(wait / 1000));
  return new Kind(code, message, { details, retryAfterMs: Math.min(wait, MAX_RETRY_AFTER_MS) });
}

/**
 * What a server must not get into an error by quoting the request.
 * @param {URL} url
 * @param {Headers} headers
 */
function secretsOf(url, headers) {
  const values = [...headers].filter(([name]) => !PUBLIC_HEADERS.includes(name));
  return [
    ...url.pathname.split("/").filter((part) => part.length >= MIN_PATH_SECRET_LENGTH),
    ...url.search.split("&").map((pair) => pair.slice(pair.indexOf("=") + 1)),
    ...url.searchParams.values(),
    ...values.flatMap(([, value]) => [value, value.slice(value.lastIndexOf(" ") + 1)]),
  ];
}

/**
 * @param {string} text
 * @param {string[]} secrets
 */
function hide(text, secrets) {
  const forms = secrets
    .filter((secret) => secret.length >= MIN_SECRET_LENGTH)
    .flatMap((secret) => {
      const escaped = JSON.stringify(secret).slice(1, -1);
      return [secret, escaped, escaped.replaceAll("/", "\\/"), encodeURIComponent(secret)];
    });
  // The longest come first, so that none is left half hidden by a part of itself.
  forms.sort((a, b) => b.length - a.length);
  return forms.reduce((rest, form) => rest.replaceAll(form, "***"), text);
}
