//! The steps that only a replay takes, on its scratch journal. All its other steps are the usual ones.

use super::evaluation::{Evaluation, Submission};
use super::machine::Lifecycle;
use super::submit::Siblings;
use crate::gateway::api::{Error, Key, Stopped};
use crate::gateway::journal::KeyKind;

impl Lifecycle<'_> {
    /// Submits a call that was a new action when it was recorded. So it is no repeat of another, unless
    /// it has a business key, which may be taken now.
    pub(crate) fn submit_again(
        &mut self,
        run: &str,
        submission: &Submission,
        parent: Option<String>,
    ) -> Result<Result<String, Stopped>, Error> {
        let run = self.run(run)?;
        match submission.key {
            Key::Business(_) => {
                self.place_by_key(&run, submission, parent, &mut Siblings::default())
            }
            _ => {
                self.create(&run, None, (KeyKind::Turn, String::new()), parent, submission).map(Ok)
            }
        }
    }

    /// Applies a fresh verdict to an action, and takes it no further.
    pub(crate) fn judge_again(
        &mut self,
        id: &str,
        evaluation: &Evaluation,
        is_new: bool,
    ) -> Result<(), Error> {
        let mut action = self.stored(id)?;
        let run = self.run(&action.run)?;
        self.apply_verdict(&run, &mut action, evaluation, is_new)
    }

    /// Tells the guards of `run` that it was given this action's stored result.
    pub(crate) fn hand_over_again(&mut self, run: &str, id: &str) -> Result<(), Error> {
        let (run, action) = (self.run(run)?, self.stored(id)?);
        self.record_replay(&run, &action)
    }
}
