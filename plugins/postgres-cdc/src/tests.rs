//! What needs no server. The rest is in tests/servers/postgres/cdc.
