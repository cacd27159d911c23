//! Each fast operator against its slow, obvious twin, on every instruction set that is here.

mod harness;
mod operators;
mod running;
mod twin;
