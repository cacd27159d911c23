//! The commands that inspect and check, run as a user runs them.

mod hub;
mod inspect;
mod server;
mod stored;
mod support;
mod verify;
mod web;
