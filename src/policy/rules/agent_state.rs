//! `paths.agent_state`: the parts of a coding agent's own folder that it tells its model to use.
//!
//! That folder also holds credentials, settings and the transcripts of other conversations, so it
//! cannot be listed whole in `paths.read`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::agent_folders::user_path;
use super::locator::Locator;
use crate::harness::path_walk::{Location, locate};
use crate::harness::{Access, PathAllowlist};

/// What may be used, by its usual place in the home folder. A `*` stands for one name, such as that
/// of a project or a conversation.
const OPEN: [(&str, Access); 26] = [
    (".claude/plans", Access::Write),
    (".claude/agent-memory", Access::Write),
    (".claude/projects/*/memory", Access::Write),
    (".claude/projects/*/tool-results", Access::Read),
    (".claude/projects/*/*/tool-results", Access::Read),
    (".claude/CLAUDE.md", Access::Read),
    (".claude/agents", Access::Read),
    (".claude/commands", Access::Read),
    (".claude/rules", Access::Read),
    (".claude/skills", Access::Read),
    (".claude/plugins/cache", Access::Read),
    (".claude/plugins/marketplaces", Access::Read),
    (".codex/AGENTS.md", Access::Read),
    (".codex/generated_images", Access::Read),
    (".codex/memories", Access::Read),
    (".codex/skills", Access::Read),
    (".codex/plugins/cache", Access::Read),
    (".gemini/tmp/*/memory", Access::Write),
    (".gemini/tmp/*/plans", Access::Write),
    (".gemini/tmp/*/*/plans", Access::Write),
    (".gemini/tmp/*/images", Access::Read),
    (".gemini/tmp/*/tool-outputs", Access::Read),
    (".gemini/GEMINI.md", Access::Read),
    (".gemini/extensions", Access::Read),
    (".gemini/skills", Access::Read),
    (".agents/skills", Access::Read),
];

/// Credentials, and the user's settings, which often hold keys for the model or for MCP servers.
const CLOSED: [&str; 15] = [
    ".claude.json",
    ".claude/.credentials.json",
    ".claude/backups",
    ".claude/settings.json",
    ".codex/.credentials.json",
    ".codex/.env",
    ".codex/auth.json",
    ".codex/config.toml",
    ".gemini/.env",
    ".gemini/a2a-oauth-tokens.json",
    ".gemini/gemini-credentials.json",
    ".gemini/google_accounts.json",
    ".gemini/mcp-oauth-tokens.json",
    ".gemini/oauth_creds.json",
    ".gemini/settings.json",
];

/// The folder, beside the default journal, with the OAuth tokens for remote MCP servers.
pub const SIGN_INS: &str = "sign-ins";

/// The two lists above, resolved for one user. The default opens and closes nothing.
#[derive(Default)]
pub(crate) struct AgentState {
    open: Vec<OpenPart>,
    pub(crate) closed: Vec<PathBuf>,
}

struct OpenPart {
    /// The part of the entry before its first `*`.
    start: Location,
    /// The names from that `*` on.
    names: Vec<&'static str>,
    access: Access,
}

impl AgentState {
    pub(super) fn new(home: Option<&Path>, locator: &mut Locator) -> Self {
        let mut find = |usual: &str| locator.locate(&user_path(usual, home)?).ok();
        let open = OPEN.into_iter().filter_map(|(entry, access)| {
            let (start, names) = entry.split_at(entry.find("/*").unwrap_or(entry.len()));
            Some(OpenPart {
                start: find(start)?,
                names: names.split('/').skip(1).collect(),
                access,
            })
        });
        let open = open.collect();
        let closed = CLOSED.into_iter().filter_map(find).map(|at| at.target);
        Self { open, closed: closed.collect() }
    }

    /// Also closes [`SIGN_INS`]. Every policy does that, since an agent with such a token could go around the proxy.
    pub(super) fn closing_sign_ins(mut self, journals: &[PathBuf]) -> Self {
        let state = journals
            .iter()
            .filter_map(|it| it.parent())
            .filter(|it| it.ends_with("agent-boundary"));
        self.closed.extend(
            state.filter_map(|state| locate(&state.join(SIGN_INS)).ok()).map(|at| at.target),
        );
        self
    }

    /// Whether `at` leads to an agent's credentials or settings.
    pub(crate) fn is_closed(&self, at: &Location) -> bool {
        self.closed.iter().any(|closed| at.target.starts_with(closed))
    }

    /// The open folder that holds the resolved `path`, and what may be done in it.
    pub(crate) fn open_folder(&self, path: &Path) -> Option<(PathBuf, Access)> {
        self.open.iter().find_map(|part| Some((part.folder_around(path)?.target, part.access)))
    }

    /// `paths`, with each open part that holds `at` as a further allowed folder. So the policy's
    /// patterns and the rule for symlinks apply there as in any other folder.
    pub(crate) fn widen<'a>(
        &self,
        paths: &'a PathAllowlist,
        at: &Location,
    ) -> Cow<'a, PathAllowlist> {
        let mut paths = Cow::Borrowed(paths);
        for part in &self.open {
            if let Some(folder) = part.folder_around(&at.target) {
                paths.to_mut().folders.push((folder, part.access));
            }
        }
        paths
    }
}

impl OpenPart {
    /// The folder of this kind that holds the resolved `path`, if there is one.
    fn folder_around(&self, path: &Path) -> Option<Location> {
        let mut rest = path.strip_prefix(&self.start.target).ok()?.iter();
        let mut folder = self.start.clone();
        for wanted in &self.names {
            let name = rest.next().filter(|name| *wanted == "*" || name == wanted)?;
            folder = Location::plain(folder.target.join(name));
        }
        Some(folder)
    }
}
