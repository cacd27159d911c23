//! diffusers' `UNet2DModel`, as in `google/ddpm-cifar10-32`.

use serde_json::{Value as Json, json};
use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Activation::Silu, Conv, Padding, Value, Window};
use splashdown_mapping::flax_parameter;

use super::DenoiserNet;
use super::blocks::{Blocks, MAX_LEVELS, group_mismatch};
use super::layers::{Scope, TimeFeatures};
use crate::{Result, Settings, config::Config, weights::Leaves};

pub struct Unet2d {
    channels: usize,
    outputs: usize,
    classes: usize,
    time_features: TimeFeatures,
    blocks: Blocks,
    widths: Vec<usize>,
    attention: Attention,
    resnets: usize,
    time_width: usize,
    padding: Padding,
}

/// Whether each level attends, on the way down and on the way up, in the order that they run.
struct Attention {
    down: Vec<bool>,
    up: Vec<bool>,
}

impl DenoiserNet for Unet2d {
    fn channels(&self) -> usize {
        self.channels
    }

    fn outputs(&self) -> usize {
        self.outputs
    }

    fn classes(&self) -> usize {
        self.classes
    }

    fn scale(&self) -> usize {
        1 << (self.widths.len() - 1)
    }

    fn time_features(&self) -> TimeFeatures {
        self.time_features
    }

    fn forward<'g>(
        &self,
        at: &Scope<'g>,
        x: Value<'g>,
        time: Value<'g>,
        class: Option<Value<'g>>,
    ) -> Value<'g> {
        let blocks = self.blocks;
        let last = self.widths.len() - 1;
        let time = at.at("time_embedding.linear_1").dense(time, self.time_width).activate(Silu);
        let mut time = at.at("time_embedding.linear_2").dense(time, self.time_width);
        if let Some(class) = class {
            let table =
                at.at("class_embedding").weight("embedding", &[self.classes, self.time_width]);
            time = time + class.conv(Conv::new(Window::Point, table));
        }
        let time = Some(time.activate(Silu));
        let groups = Some(blocks.groups);
        let block = |at: &Scope<'g>, index, x, width, attends| {
            let x = blocks.resnet(&at.at("resnets").at(index), x, time, width);
            if attends { blocks.attention(&at.at("attentions").at(index), x, groups) } else { x }
        };

        let mut x = at.at("conv_in").conv(x, Window::Same, self.widths[0]);
        let mut skips = vec![x];
        for (level, &width) in self.widths.iter().enumerate() {
            let at = at.at("down_blocks").at(level);
            for index in 0..self.resnets {
                x = block(&at, index, x, width, self.attention.down[level]);
                skips.push(x);
            }
            if level < last {
                x = at.at("downsamplers.0.conv").conv(x, Window::Down(self.padding), width);
                skips.push(x);
            }
        }
        x = blocks.middle(&at.at("mid_block"), x, time);
        for (level, &width) in self.widths.iter().rev().enumerate() {
            let at = at.at("up_blocks").at(level);
            for index in 0..=self.resnets {
                let skip = skips.pop().expect("the way down left one for each block");
                x = block(&at, index, x.concat(skip), width, self.attention.up[level]);
            }
            if level < last {
                x = at.at("upsamplers.0.conv").conv(x, Window::Up, width);
            }
        }
        blocks.stage(at, ["conv_norm_out", "conv_out"], x, self.outputs)
    }
}

impl Unet2d {
    /// The model, its leaves in Flax's layout, and the settings that its `config.json` implies.
    pub fn load(checkpoint: &Checkpoint, leaves: Leaves) -> Result<(Self, Leaves, Settings)> {
        let Some(mut config) = leaves.config(checkpoint)? else {
            return Err(leaves.error("a UNet2DModel needs its config.json beside the weights"));
        };
        // diffusers trains no null class, unless the user's own training loop does.
        let mut settings = Settings::default();
        settings.put("null_class", json!("none"))?;
        let size = config.take("sample_size", Json::Null)?;
        let as_setting = match &size {
            Json::Array(sides) if sides.len() == 2 => json!(format!("{}x{}", sides[1], sides[0])),
            side => side.clone(),
        };
        if !size.is_null() && settings.put("size", as_setting).is_err() {
            return Err(config.unimplemented("sample_size", size));
        }
        let model = Self::from_config(config)?;
        let leaves = leaves.map(flax_parameter)?;
        leaves.check(&<dyn DenoiserNet>::weights(&model))?;
        Ok((model, leaves, settings))
    }

    /// An option that the file lacks has the default that diffusers gives it.
    fn from_config(mut config: Config) -> Result<Self> {
        config.allow("_class_name", &[json!("UNet2DModel")])?;
        // Sizes are parsed as `u16` and `u8`, so that an absurd one is refused before it can overflow.
        let widths: Vec<u16> = config.take("block_out_channels", vec![224, 448, 672, 896])?;
        let widths: Vec<usize> = widths.into_iter().map(usize::from).collect();
        if !(1..=MAX_LEVELS).contains(&widths.len())
            || widths.iter().any(|&width| width < 4 || width % 2 == 1)
        {
            return Err(config.unimplemented("block_out_channels", format!("{widths:?}")));
        }
        let attention = Attention::from_config(&mut config, &widths)?;
        let channels = config.take("in_channels", 3u16)?.max(1);
        let blocks = blocks(&mut config, &widths, &attention)?;
        let classes: Option<u32> = config.take("num_class_embeds", None)?;
        let model = Self {
            channels: channels.into(),
            outputs: config.take("out_channels", 3u16)?.max(1).into(),
            classes: classes.unwrap_or(0) as usize,
            time_features: TimeFeatures {
                width: widths[0],
                scale: 1.0,
                max_period: 10000.0,
                frequency_shift: config.take("freq_shift", 0.0)?,
                sin_first: !config.take("flip_sin_to_cos", true)?,
            },
            blocks,
            attention,
            resnets: config.take("layers_per_block", 2u8)?.into(),
            time_width: config
                .take("time_embedding_dim", None)?
                .map_or(4 * widths[0], |w: u16| w.max(1).into()),
            padding: match config.take("downsample_padding", 1)? {
                0 => Padding::After,
                1 => Padding::Around,
                other => return Err(config.unimplemented("downsample_padding", other)),
            },
            widths,
        };
        for (option, implemented) in [
            ("center_input_sample", json!(false)),
            ("time_embedding_type", json!("positional")),
            ("mid_block_type", json!("UNetMidBlock2D")),
            ("mid_block_scale_factor", json!(1)),
            ("downsample_type", json!("conv")),
            ("upsample_type", json!("conv")),
            ("add_attention", json!(true)),
        ] {
            config.allow(option, &[implemented])?;
        }
        config.allow("act_fn", &[json!("silu"), json!("swish")])?;
        config.finish(&["dropout", "num_train_timesteps"])?;
        Ok(model)
    }
}

fn blocks(config: &mut Config, widths: &[usize], attention: &Attention) -> Result<Blocks> {
    let groups = config.take("norm_num_groups", 32)?;
    let last = widths.len() - 1;
    let scale_shift = match &*config.take("resnet_time_scale_shift", "default".to_owned())? {
        "default" => false,
        "scale_shift" => true,
        other => return Err(config.unimplemented("resnet_time_scale_shift", other)),
    };
    // With scale-shift norms, diffusers gives the middle attention a norm only if it is asked to.
    let middle_groups: Option<usize> = config.take("attn_norm_num_groups", None)?;
    let middle_groups = middle_groups.or((!scale_shift).then_some(groups));
    let of_middle = middle_groups.and_then(|groups| group_mismatch(groups, &widths[last..]));
    if let Some(cause) = group_mismatch(groups, widths).or(of_middle) {
        return Err(config.error(cause));
    }
    let attends =
        |&level: &usize| attention.down[level] || attention.up[last - level] || level == last;
    let head_width = config.take("attention_head_dim", Some(8))?;
    if let Some(head) = head_width
        && (0..=last).filter(attends).any(|level| !widths[level].is_multiple_of(head))
    {
        return Err(config.unimplemented("attention_head_dim", head));
    }
    let epsilon = config.take("norm_eps", 1e-5)?;
    Ok(Blocks { groups, epsilon, head_width, scale_shift, middle_groups })
}

impl Attention {
    fn from_config(config: &mut Config, widths: &[usize]) -> Result<Self> {
        let mut attends = |option, usual: [&str; 4], plain: &str| {
            let blocks = config.take(option, usual.map(String::from).to_vec())?;
            match blocks.iter().find(|block| block.strip_prefix("Attn").unwrap_or(block) != plain) {
                Some(other) => Err(config.unimplemented(option, other)),
                None => Ok(blocks.iter().map(|block| block != plain).collect::<Vec<_>>()),
            }
        };
        let (plain, attending) = ("DownBlock2D", "AttnDownBlock2D");
        let down = attends("down_block_types", [plain, attending, attending, attending], plain)?;
        let (plain, attending) = ("UpBlock2D", "AttnUpBlock2D");
        let up = attends("up_block_types", [attending, attending, attending, plain], plain)?;
        if down.len() != widths.len() || up.len() != widths.len() {
            return Err(config.error("the lists of block types and of channels differ in length"));
        }
        Ok(Self { down, up })
    }
}
