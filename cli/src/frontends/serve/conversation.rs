//! The ops `said` and `history`, by which a client reports what reaches its model besides results.

use agent_boundary::gateway::ShownPart;
use serde_json::{Value, json};

use super::engine::Engine;
use super::replies::Fault;
use super::wire::{Request, RunSpec, needed};

impl Engine {
    /// Records the person's words, or labels the run for text that the person did not write.
    pub(super) async fn said(&self, request: Request) -> Result<Value, Fault> {
        let (spec, text) = (needed("run", request.run)?, needed("text", request.text)?);
        refuse_if_shared(&spec)?;
        let loaded = self.current()?;
        let run = self.open(&loaded, &spec).await?;
        // Text is only stored if the policy has a use for it.
        if request.untrusted && loaded.policy.acts_on_labels() {
            run.pasted(&text).await?;
        } else if request.untrusted {
            run.label(["untrusted"]).await?;
        } else if loaded.policy.trusts_users_words() {
            run.said(&text).await?;
        }
        Ok(json!({}))
    }

    /// Labels the run if its conversation has a part that did not arise in it.
    pub(super) async fn history(&self, request: Request) -> Result<Value, Fault> {
        let spec = needed("run", request.run)?;
        refuse_if_shared(&spec)?;
        let loaded = self.current()?;
        let reads_labels = loaded.policy.acts_on_labels();
        if reads_labels && !(request.own.is_empty() && request.shown.is_empty()) {
            let shown = request.shown.into_iter();
            let shown = shown.map(|it| ShownPart { id: it.id, tool: it.tool, text: it.text });
            self.open(&loaded, &spec).await?.history(request.own, shown.collect()).await?;
        }
        Ok(json!({"reads_labels": reads_labels}))
    }
}

fn refuse_if_shared(run: &RunSpec) -> Result<(), Fault> {
    match run.shared {
        true => Err(Fault::refused("a shared run has no conversation; name a run for this one")),
        false => Ok(()),
    }
}
