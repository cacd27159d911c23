//! The values that the search tries for each setting.

use serde_json::{Value as Json, json};

use crate::{
    Settings,
    nets::unet::Sizes,
    settings::{BetaSchedule, Objective, Values},
};

/// The settings that the search finds, besides the null class.
pub const SEARCHED: [&str; 17] = [
    "groups",
    "input_groups",
    "activation",
    "time_scale",
    "unit_time",
    "max_period",
    "frequency_shift",
    "sin_first",
    "time_first",
    "activate_cond",
    "stride_padding",
    "skip_first",
    "objective",
    "beta_schedule",
    "beta_start",
    "beta_end",
    "timesteps",
];

/// What an uncommon value adds to a candidate's log error. There are many such values, and without
/// this one of them would often win by chance.
pub const UNCOMMON: f64 = 0.05;
/// The same for a scaled linear schedule with DDPM's betas. It is so like the cosine schedule with
/// another `frequency_shift` that only this tells them apart.
const LESS_COMMON: f64 = 0.02;

/// A value for every setting that is searched.
#[derive(Clone)]
pub struct Candidate {
    pub settings: Settings,
    pub values: Values,
    /// It is the same for any two candidates that denoise in the same way.
    pub key: String,
}

impl Candidate {
    pub fn new(settings: Settings) -> Self {
        let values = settings.values();
        let usual = Values::default();
        let mut canonical =
            Values { time_scale: time_span(&values), unit_time: true, ..values.clone() };
        if values.objective == Objective::Flow {
            canonical.beta_schedule = BetaSchedule::Cosine;
            canonical.timesteps = usual.timesteps;
        }
        if matches!(canonical.beta_schedule, BetaSchedule::Cosine) {
            canonical.beta_start = usual.beta_start;
            canonical.beta_end = usual.beta_end;
        }
        Self { settings, values, key: format!("{canonical:?}") }
    }

    /// What is added to the candidate's log error for values that few models have.
    pub fn penalty(&self) -> f64 {
        let Values { beta_start, beta_end, timesteps, max_period, .. } = self.values;
        let is_flow = self.values.objective == Objective::Flow;
        let has_common_betas = match self.values.beta_schedule {
            BetaSchedule::Cosine => true,
            BetaSchedule::Linear => [beta_start, beta_end] == DDPM_BETAS,
            BetaSchedule::ScaledLinear => [DDPM_BETAS, SD_BETAS].contains(&[beta_start, beta_end]),
        };
        let is_common = [
            is_flow || has_common_betas,
            timesteps == 1000,
            max_period == 10000.0,
            [1.0, 1000.0, timesteps as f64].contains(&time_span(&self.values)),
        ];
        let uncommon = is_common.iter().filter(|is_common| !**is_common).count();
        let is_scaled = matches!(self.values.beta_schedule, BetaSchedule::ScaledLinear);
        let is_less_common = !is_flow && is_scaled && [beta_start, beta_end] == DDPM_BETAS;
        UNCOMMON * uncommon as f64 + if is_less_common { LESS_COMMON } else { 0.0 }
    }
}

/// The largest number whose sines the network takes. Only this product shows in the weights.
fn time_span(values: &Values) -> f64 {
    values.time_scale * if values.unit_time { 1.0 } else { values.timesteps as f64 }
}

const DDPM_BETAS: [f64; 2] = [1e-4, 0.02];
const SD_BETAS: [f64; 2] = [0.00085, 0.012];
const LDM_BETAS: [f64; 2] = [0.0015, 0.0195];

/// Alternative values for a few settings that are changed together. The most usual come first.
#[derive(Clone)]
pub struct Axis(Vec<Settings>);

impl Axis {
    fn new(choices: impl IntoIterator<Item = Json>) -> Self {
        let parse = |choice: Json| {
            let mut settings = Settings::default();
            for (name, value) in choice.as_object().expect("a choice is an object") {
                settings.put(name, value.clone()).expect("a choice has valid values");
            }
            settings
        };
        Self(choices.into_iter().map(parse).collect())
    }

    fn of<T: Into<Json>>(name: &str, values: impl IntoIterator<Item = T>) -> Self {
        Self::new(values.into_iter().map(|value| json!({ name: value.into() })))
    }

    /// Every combination of a choice from this axis with one from the `other`.
    fn times(&self, other: &Self) -> Self {
        let with_each = |own: &Settings| {
            other.0.iter().map(|choice| own.clone().overridden_by(choice)).collect::<Vec<_>>()
        };
        Self(self.0.iter().flat_map(with_each).collect())
    }
}

/// All the candidates that agree with the settings that were given.
pub struct Space {
    given: Settings,
    /// Each objective with each common range of times.
    pub starts: Axis,
    /// The axes that show even while the conditioning is wrong.
    pub layers: Vec<Axis>,
    /// The axes of the rough search, which has to get away from several wrong values at once.
    pub rough: Vec<Axis>,
    /// Every schedule, the uncommon ones too.
    pub schedules: Axis,
    /// The axes along which the winner must beat every rival.
    pub fine: Vec<Axis>,
    start: Settings,
}

impl Space {
    pub fn new(sizes: Sizes, given: &Settings) -> Self {
        let divisors = |counts: &[usize]| -> Vec<usize> {
            let divides = |groups: &usize| counts.iter().all(|count| count.is_multiple_of(*groups));
            (1..=counts[0]).rev().filter(divides).collect()
        };
        let mut group_counts = divisors(&sizes.widths);
        group_counts.sort_by_key(|groups| groups.abs_diff(8));
        let groups = Axis::of("groups", group_counts);
        let input_groups = Axis::of("input_groups", divisors(&[sizes.channels]));
        let activation = Axis::of("activation", ["silu", "gelu", "relu"]);
        let padding = Axis::of("stride_padding", ["same", "symmetric"]);
        let skip_first = Axis::of("skip_first", [false, true]);
        let activate_cond = Axis::of("activate_cond", [true, false]);
        let orders =
            Axis::of("time_first", [true, false]).times(&Axis::of("sin_first", [true, false]));
        let shift = Axis::of("frequency_shift", [1, 0]);
        let max_period = Axis::of("max_period", [10_000, 1000, 100, 100_000]);
        let time = |(unit, scale): (bool, f64)| json!({"unit_time": unit, "time_scale": scale});
        let times = [(false, 1.0), (true, 1.0), (true, 1000.0), (false, 0.001), (true, 100.0)];
        let common_times = Axis::new(times[..4].iter().copied().map(time));
        let times = Axis::new(times.map(time));
        let objectives = Axis::of("objective", ["noise", "v", "flow", "x0"]);

        let schedule = |name: &str, [start, end]: [f64; 2], steps: usize| json!({"beta_schedule": name, "beta_start": start, "beta_end": end, "timesteps": steps});
        let common = [
            schedule("linear", DDPM_BETAS, 1000),
            schedule("cosine", DDPM_BETAS, 1000),
            schedule("scaled_linear", SD_BETAS, 1000),
            schedule("scaled_linear", DDPM_BETAS, 1000),
        ];
        let other_betas = [
            schedule("linear", SD_BETAS, 1000),
            schedule("linear", [1e-4, 0.01], 1000),
            schedule("scaled_linear", LDM_BETAS, 1000),
        ];
        let other_lengths = [100, 200, 250, 300, 400, 500, 2000, 4000]
            .into_iter()
            .flat_map(|steps| ["linear", "cosine"].map(|name| schedule(name, DDPM_BETAS, steps)));
        let schedules =
            Axis::new(common.clone().into_iter().chain(other_betas).chain(other_lengths));
        let common = Axis::new(common);

        let layers = vec![skip_first.times(&groups), padding.clone(), groups.times(&activation)];
        let mut rough = vec![
            orders.times(&activate_cond).times(&activation),
            // Both of these stretch the time, so a wrong value of one can make up for the other's.
            common.times(&shift),
            orders.times(&Axis(common.0[..2].to_vec())),
        ];
        rough.extend(layers.clone());
        let fine = vec![
            groups.times(&activation),
            padding,
            common.times(&shift),
            orders.times(&activate_cond),
            times,
            skip_first,
            objectives.times(&common),
            max_period.times(&shift),
            schedules.clone(),
            input_groups,
        ];
        let start =
            fine.iter().fold(Settings::default(), |start, axis| start.overridden_by(&axis.0[0]));
        let starts = objectives.times(&common_times);
        Self { given: given.only(&SEARCHED), starts, layers, rough, schedules, fine, start }
    }

    /// The most usual settings.
    pub fn start(&self) -> Candidate {
        Candidate::new(self.start.clone().overridden_by(&self.given))
    }

    /// `from`, once for each objective and range of times.
    pub fn starts(&self, from: &Candidate) -> Vec<Candidate> {
        [from.clone()].into_iter().chain(self.rivals(from, &self.starts)).collect()
    }

    /// The other candidates that differ from `from` only along `axis`.
    pub fn rivals(&self, from: &Candidate, axis: &Axis) -> Vec<Candidate> {
        let mut rivals: Vec<Candidate> = Vec::new();
        for choice in &axis.0 {
            let changed = from.settings.clone().overridden_by(choice);
            let rival = Candidate::new(changed.overridden_by(&self.given));
            if rivals.iter().chain([from]).all(|other| other.key != rival.key) {
                rivals.push(rival);
            }
        }
        rivals
    }

    /// The settings in which candidates differ. If there are none, nothing is left to find.
    pub fn open(&self) -> Vec<&'static str> {
        let start = self.start();
        let rivals: Vec<_> = self.fine.iter().flat_map(|axis| self.rivals(&start, axis)).collect();
        let varies = |name: &&str| {
            rivals.iter().any(|rival| rival.settings.get(name) != start.settings.get(name))
        };
        SEARCHED.into_iter().filter(varies).collect()
    }
}
