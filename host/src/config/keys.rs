//! The keys that each table of a pipeline file may have.

pub(super) const FILE: [&str; 6] = [
    "source",
    "transform",
    "sink",
    "handler",
    "dead_letters",
    "commit",
];
pub(super) const PLUGIN: [&str; 6] = ["plugin", "version", "sha256", "config", "allow", "limits"];
pub(super) const DEAD_LETTERS: [&str; 8] = {
    let [plugin, version, sha256, config, allow, limits] = PLUGIN;
    [
        plugin,
        version,
        sha256,
        config,
        allow,
        limits,
        "keep_local",
        "max_bytes",
    ]
};
pub(super) const ALLOW: [&str; 6] = ["read", "write", "net", "listen", "env", "stdout"];
pub(super) const LIMITS: [&str; 4] = ["memory", "cpu", "call", "state"];
pub(super) const COMMIT: [&str; 3] = ["interval", "bytes", "on_idle"];

/// Whether the value of `key` is the host's to read. That of `config` is a plugin's.
pub(super) fn is_own(key: &str) -> bool {
    let tables: [&[&str]; _] = [&FILE, &PLUGIN, &DEAD_LETTERS, &ALLOW, &LIMITS, &COMMIT];
    key != "config" && tables.iter().any(|keys| keys.contains(&key))
}
