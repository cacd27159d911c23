//! The models against what real Flax and diffusers made of the same weights.

mod denoisers;
mod loading;
mod support;
mod training;
mod vaes;
