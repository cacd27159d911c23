//! Writing a database.
