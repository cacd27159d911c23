//! Namings of the VAEs that differ from diffusers' or the authors' own by a file of rules.

use splashdown_base::Result;

use super::run;
use crate::rules::state::State;

/// A naming: what to call it, what only its leaves' names have in them, and its rules.
const NAMINGS: [(&str, &str, &str); 4] = [
    ("FlaxAutoencoderKL", "coder.mid_block.resnets_0.", include_str!("flax-autoencoder-kl.toml")),
    ("MaxDiffusion", "coder.conv_in.conv.", include_str!("maxdiffusion-wan.toml")),
    ("FLUX.2", "coder.quant_conv.", include_str!("flux2.toml")),
    ("FLUX.2", "coder.post_quant_conv.", include_str!("flux2.toml")),
];

/// Applies the rules of each naming that `state` has. It holds one VAE's weights, without a prefix.
pub(super) fn apply(state: &mut State) -> Result<()> {
    for (naming, landmark, rules) in NAMINGS {
        if state.names().any(|name| name.contains(landmark)) {
            run(state, naming, rules)?;
        }
    }
    Ok(())
}
