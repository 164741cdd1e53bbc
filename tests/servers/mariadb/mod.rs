//! `mysql-source` against MariaDB.

crate::mysql::family_tests!(crate::mysql::Server<true>);
