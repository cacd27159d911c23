//! Arithmetic on single numbers that lies outside the graph, written once for every back end.
//!
//! A function that is generic over [`Real`] computes when it is given floats. Given a [`Formula`],
//! it records itself, and JAX then evaluates the record on whole arrays.

use std::ops::{Add, Div, Mul, Sub};

use serde::Serialize;
use serde_json::{Value as Json, json};

/// A float, or a [`Formula`] that stands for one.
pub trait Real:
    Sized + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn constant(value: f64) -> Self;
    fn exp(self) -> Self;
    fn sin(self) -> Self;
    fn cos(self) -> Self;
    fn clamp(self, low: f32, high: f32) -> Self;
}

macro_rules! real_floats {
    ($($float:ty),*) => {$(
        impl Real for $float {
            fn constant(value: f64) -> Self {
                value as Self
            }

            fn exp(self) -> Self {
                <$float>::exp(self)
            }

            fn sin(self) -> Self {
                <$float>::sin(self)
            }

            fn cos(self) -> Self {
                <$float>::cos(self)
            }

            fn clamp(self, low: f32, high: f32) -> Self {
                <$float>::clamp(self, low.into(), high.into())
            }
        }
    )*};
}

real_floats!(f32, f64);

/// A number, the name of a variable, or a list of a NumPy function's name and its arguments.
#[derive(Debug, Serialize)]
pub struct Formula(Json);

impl Formula {
    pub fn variable(name: &str) -> Self {
        Self(json!(name))
    }
}

impl Real for Formula {
    fn constant(value: f64) -> Self {
        Self(json!(value))
    }

    fn exp(self) -> Self {
        Self(json!(["exp", self]))
    }

    fn sin(self) -> Self {
        Self(json!(["sin", self]))
    }

    fn cos(self) -> Self {
        Self(json!(["cos", self]))
    }

    fn clamp(self, low: f32, high: f32) -> Self {
        Self(json!(["clip", self, low, high]))
    }
}

macro_rules! formula_operators {
    ($($operator:ident, $method:ident, $name:literal;)*) => {$(
        impl $operator for Formula {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(json!([$name, self, other]))
            }
        }
    )*};
}

formula_operators! {
    Add, add, "add";
    Sub, sub, "subtract";
    Mul, mul, "multiply";
    Div, div, "divide";
}
