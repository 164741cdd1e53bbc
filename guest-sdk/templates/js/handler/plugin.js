import { Handler } from "./penstock-sdk/index.js";

export default class Plugin extends Handler {
  static summary = "Keeps records with a known fault as dead letters";
  static settings = {
    code: { type: "string", description: "Records that fail with this code become dead letters." },
  };

  /** Lets many failures be decided at once. Remove it if `handle` comes to keep or do anything. */
  static stateless = true;

  /** @type {Handler["handle"]} */
  handle({ error }) {
    if (error.code === this.settings.code) return { response: "continue", reason: "a known fault" };
    // The next handler decides.
    return null;
  }
}
