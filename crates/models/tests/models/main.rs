//! The models against what real Flax and diffusers made of the same weights.

mod denoisers;
mod loading;
mod search;
mod support;
mod training;
mod vaes;
