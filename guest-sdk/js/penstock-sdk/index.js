// Write Penstock plugins in JavaScript.
//
// A plugin is the default export of plugin.js: a class that extends Source, PagedSource,
// Transform, Sink, TransactionalSink or Handler. Any of its methods may be async. Nothing here needs
// the host, so a test can call it directly.

export * from "./errors.js";
export * from "./handler.js";
export * from "./paged.js";
export * from "./record.js";
export * from "./source.js";
export * from "./stages.js";
export * from "./state.js";
export * from "./store.js";
export { HttpClient } from "./http.js";
export { Context } from "./plugin.js";
