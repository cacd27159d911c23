//! Slow, obvious reference operators, and the suite that holds each back end to them.

#![allow(missing_docs, reason = "only tests use this crate")]

mod case;
mod layers;
pub mod operators;
mod random;
mod tensor;

pub use case::{Backends, Case, Pair};
pub use layers::{conv, hourglass, norm, stage};
pub use random::{WINDOWS, random_graph};
pub use tensor::RefTensor;

/// Declares a test for each function in [`operators`], given a function that fits [`Backends`].
/// The tests are ignored if a reason is given.
#[macro_export]
macro_rules! operator_tests {
    (@one $backends:expr, [$($attribute:meta)?], $name:ident) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            $crate::operators::$name($backends);
        }
    };
    ($backends:expr $(, ignore = $reason:literal)?) => {
        $crate::operator_tests!(
            $backends, [$(ignore = $reason)?];
            convolutions_of_ragged_shapes,
            convolutions_of_wide_layers_and_large_pictures,
            products_fill_each_kind_of_tile,
            wide_convolutions_of_ragged_shapes,
            causal_convolutions_with_any_history,
            activations_over_a_wide_range,
            group_norm_minds_its_epsilon_and_a_large_mean,
            rms_norm_leaves_a_zero_vector_at_zero,
            attention_over_one_block_and_several,
            fused_blocks,
            a_modulated_norm_of_many_narrow_tensors,
            a_norm_of_three_tensors_side_by_side,
            pictures_are_regrouped_in_the_order_asked,
            a_sum_that_leads_nowhere_is_left_out,
            random_graphs
        );
    };
    ($backends:expr, $attribute:tt; $($name:ident),+) => {
        $($crate::operator_tests!(@one $backends, $attribute, $name);)+
    };
}
