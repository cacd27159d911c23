//! Finds the settings that the class-conditional UNet was trained with, from its weights.
//!
//! A trained denoiser denoises best under its own settings. A rough search on a few made-up pictures
//! comes close to them. Its result must then beat each rival that differs in a setting or two, in a
//! comparison that also uses what both of them draw. The random numbers are fixed and the budget is
//! an amount of work, so the same weights always give the same answer.

mod candidates;
mod comparison;
mod null_class;
mod pictures;
mod probe;
mod rough;

use serde_json::json;
use splashdown_base::{context, options};
use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::Array;

pub use self::candidates::SEARCHED;
use self::candidates::{Candidate, Space};
use self::comparison::{Comparisons, ROUNDS, VETO, Verdict};
use self::pictures::Scene;
use self::probe::{PICTURES, Probe, mean};
use crate::{
    Error, Kind, Options, Result, Settings, error::require, nets::unet::Sizes,
    runtime::check_finite, weights::Leaves,
};

/// A model denoises made-up pixels if it leaves at most this share of the error that no model would.
const DENOISES_PIXELS: f64 = 0.55;
/// The same for latents and for the user's pictures, which may be too rough to restore much of.
const DENOISES_OTHERS: f64 = 0.9;
/// Larger pictures than this were probably not yet cropped to the size that the model was trained at.
const LARGEST_OWN_SIDE: usize = 128;

/// The `given` settings, together with those that the weights show. `null_class` and `size` are left
/// out if they cannot be told. The caller will change the settings in `replaced`, so those are not
/// taken to be the weights' own, and need not be found.
pub fn complete(
    checkpoint: &Checkpoint,
    given: Settings,
    replaced: &Settings,
    options: &Options,
) -> Result<Settings> {
    given.check_for(Kind::Unet)?;
    let leaves = Leaves::find(checkpoint, Kind::Unet)?;
    let sizes = Sizes::of(&leaves)?;
    let mut found = Settings::default();
    if let Some(pictures) = &options.pictures {
        let [height, width] = check_pictures(pictures, sizes)?;
        let is_trained_size = height.max(width) <= LARGEST_OWN_SIDE
            && [height, width].iter().all(|side| side.is_multiple_of(4));
        if is_trained_size && given.latents().is_none() {
            found.put("size", json!(format!("{width}x{height}")))?;
        }
    }
    let wanted = Space::new(sizes, &given.clone().overridden_by(replaced));
    let open = wanted.open();
    let lacks_null_class = given.get("null_class").is_none();
    if open.is_empty() && !lacks_null_class {
        return Ok(found.overridden_by(&wanted.start().settings).overridden_by(&given));
    }

    let mut probe = Probe::new(leaves.clone(), sizes, &given, options)?;
    let best = if open.is_empty() {
        wanted.start()
    } else {
        let search =
            |probe: &Probe| Search { probe, space: Space::new(sizes, &given), replaced }.run();
        let mut outcome = search(&probe)?;
        // Nothing says that the user's pictures are really like the model's data, or of which class
        // they are. So they are asked only where made-up pictures give no answer.
        if let (Err(failure), Some(pictures)) = (&outcome, &options.pictures) {
            probe.switch_to(pictures);
            let second = search(&probe)?;
            if second.as_ref().is_ok_and(|best| failure.allows(best)) {
                outcome = second;
            }
        }
        outcome.map_err(|failure| leaves.error(failure.explain(&open, &probe)))?
    };
    if lacks_null_class && let Some(null_class) = null_class::find(&probe, &best.values)? {
        found.put("null_class", null_class)?;
    }
    drop(probe);
    let found = found.overridden_by(&best.settings).overridden_by(&given.only(&["null_class"]));
    if found.get("null_class").is_some() || !open.is_empty() {
        report(checkpoint, &found);
    }
    Ok(found.overridden_by(&given))
}

/// The error for a job that needs the null class, if the search left that open.
pub fn unknown_null_class() -> Error {
    Error::Input(format!(
        "no file gives the model's null class, and its weights do not show it: give {}, as last, \
         none or a number",
        options::settings(&["null_class"])
    ))
}

/// Returns the pictures' height and width.
fn check_pictures(pictures: &Array, sizes: Sizes) -> Result<[usize; 2]> {
    let shape = pictures.shape();
    require!(
        shape.channels == sizes.channels && shape.height.min(shape.width) >= 4,
        "the model's own pictures must have {} channels and sides of at least 4, and these are {shape}",
        sizes.channels
    );
    check_finite("model's own pictures", pictures.values())?;
    Ok([shape.height, shape.width])
}

fn report(checkpoint: &Checkpoint, settings: &Settings) {
    let json: serde_json::Value = settings.to_json().parse().expect("it is JSON");
    context::warn(format!(
        "{}: the settings that no file gives were found from its weights, which leave the unit of \
         its times to you. To keep them and skip the search, put these in a {} beside the weights: {json}",
        checkpoint.info().location,
        Settings::FILE
    ));
}

/// Why the search has no answer.
enum Failure {
    NothingDenoises,
    Unsettled,
    /// The best candidate, and rivals that draw other pictures and denoise as well.
    Undecided(Box<Settings>, Vec<Settings>),
}

impl Failure {
    /// Whether `answer` is among the candidates that were left open.
    fn allows(&self, answer: &Candidate) -> bool {
        let Self::Undecided(best, rivals) = self else { return true };
        let is_answer = |settings: &Settings| Candidate::new(settings.clone()).key == answer.key;
        is_answer(best) || rivals.iter().any(is_answer)
    }

    /// `open` names the settings that were not given.
    fn explain(&self, open: &[&str], probe: &Probe) -> String {
        let (cause, names) = match self {
            Self::NothingDenoises => {
                let cause = "its weights denoise under none of those that were tried, as if they \
                             were not trained";
                (cause.to_owned(), open.to_vec())
            }
            Self::Unsettled => ("the search for them did not settle".to_owned(), open.to_vec()),
            Self::Undecided(best, rivals) => {
                let differs = |name: &&str| rivals.iter().any(|it| it.get(name) != best.get(name));
                let names: Vec<_> = open.iter().copied().filter(differs).collect();
                let alternatives = |name: &&str| {
                    let mut values = Vec::new();
                    for value in [&**best].into_iter().chain(rivals).filter_map(|it| it.get(name)) {
                        if !values.contains(&value) {
                            values.push(value);
                        }
                    }
                    format!("`{name}` is {}", values.join(" or "))
                };
                let alternatives: Vec<_> = names.iter().map(alternatives).collect();
                (format!("its weights do not show whether {}", alternatives.join(", and ")), names)
            }
        };
        let or_pictures = match probe.own_pictures {
            Some(_) => String::new(),
            None => {
                format!(". A few of the model's own pictures may also help: {}", options::PICTURES)
            }
        };
        format!(
            "no file gives all its settings, and {cause}. Give {}, or the same in a {} beside the \
             weights{or_pictures}",
            options::settings(&names),
            Settings::FILE
        )
    }
}

struct Search<'a> {
    probe: &'a Probe<'a>,
    space: Space,
    replaced: &'a Settings,
}

impl Search<'_> {
    fn run(&self) -> Result<std::result::Result<Candidate, Failure>> {
        let (scene, finalists) = rough::search(self.probe, &self.space)?;
        let pictures = self.probe.reference(scene, 2 * PICTURES, self.probe.side, 0)?;
        let trivial = mean(&pictures.trivial_errors());
        let score = |candidate: &Candidate| -> Result<f64> {
            Ok(mean(&self.probe.errors(&candidate.values, &pictures)?) - trivial)
        };
        let is_made_up = self.probe.is_pixels && self.probe.own_pictures.is_none();
        let limit = if is_made_up { DENOISES_PIXELS } else { DENOISES_OTHERS }.ln();
        let first = score(&finalists[0])?;
        if first > limit {
            return Ok(Err(Failure::NothingDenoises));
        }
        Ok(match self.refine(scene, &finalists)? {
            // The samples led away from what the reference pictures showed, so one of them misleads.
            Ok(best) if score(&best)? > first + VETO => Err(Failure::Unsettled),
            outcome => outcome,
        })
    }

    /// Starts from the first of the `finalists`, and replaces that until no rival beats it.
    fn refine(
        &self,
        scene: Scene,
        finalists: &[Candidate],
    ) -> Result<std::result::Result<Candidate, Failure>> {
        let mut comparisons = Comparisons::new(self.probe, scene)?;
        let mut best = finalists[0].clone();
        let mut former = Vec::new();
        let mut turn = 0;
        let mut undecided = loop {
            match self.challenge(&mut comparisons, &best, finalists, &former, &mut turn)? {
                Challenge::Won(rival) => former.push(std::mem::replace(&mut best, *rival).key),
                Challenge::Lost { undecided } => break undecided,
                Challenge::OutOfBudget => return Ok(Err(Failure::Unsettled)),
            }
        };
        let as_used =
            |it: &Candidate| Candidate::new(it.settings.clone().overridden_by(self.replaced));
        undecided.retain(|rival| as_used(rival).key != as_used(&best).key);
        if undecided.is_empty() {
            return Ok(Ok(best));
        }
        let rivals = undecided.into_iter().map(|rival| rival.settings).collect();
        Ok(Err(Failure::Undecided(best.settings.into(), rivals)))
    }

    /// Looks for a rival that beats `best`, along each axis from the one at `turn` on, and among the
    /// `finalists`. `former` has the keys of the earlier best candidates.
    fn challenge(
        &self,
        comparisons: &mut Comparisons,
        best: &Candidate,
        finalists: &[Candidate],
        former: &[String],
        turn: &mut usize,
    ) -> Result<Challenge> {
        let axes = &self.space.fine;
        let mut compared = vec![best.key.clone()];
        compared.extend(former.last().cloned());
        let mut close = Vec::new();
        for _ in 0..=axes.len() {
            let axis = axes.get(*turn);
            let mut rivals = axis.map_or(finalists.to_vec(), |axis| self.space.rivals(best, axis));
            rivals.retain(|rival| !compared.contains(&rival.key));
            compared.extend(rivals.iter().map(|rival| rival.key.clone()));
            for rival in comparisons.shortlist(best, rivals)? {
                if self.probe.spent() > 1.0 {
                    return Ok(Challenge::OutOfBudget);
                }
                match comparisons.compare(best, &rival, 1)? {
                    Verdict::Worse => {}
                    Verdict::Better if !former.contains(&rival.key) => {
                        return Ok(Challenge::Won(rival.into()));
                    }
                    Verdict::Better | Verdict::Undecided => close.push(rival),
                }
            }
            *turn = (*turn + 1) % (axes.len() + 1);
        }
        // Close comparisons come last, since they are often clear once the other settings are right.
        let mut undecided = Vec::new();
        for rival in close {
            let rounds = if self.probe.spent() < 1.0 { ROUNDS } else { 1 };
            match comparisons.compare(best, &rival, rounds)? {
                Verdict::Worse => {}
                Verdict::Better if !former.contains(&rival.key) => {
                    return Ok(Challenge::Won(rival.into()));
                }
                // A former best that wins again shows that the comparisons go round in a circle.
                Verdict::Better | Verdict::Undecided => undecided.push(rival),
            }
        }
        Ok(Challenge::Lost { undecided })
    }
}

/// How the rivals of the best candidate fared.
enum Challenge {
    Won(Box<Candidate>),
    Lost { undecided: Vec<Candidate> },
    OutOfBudget,
}
