//! The options that say who makes calls, and who answers them.

use agent_boundary::gateway::{Principal, Signed};
use clap::Args;
use serde_json::Value;

use super::failure::Failure;

// The principal for whom an agent's calls are made.
#[derive(Args)]
pub(crate) struct RequesterOptions {
    /// Whom the calls are made for
    #[arg(long, value_name = "NAME", default_value = "agent")]
    pub(crate) principal: String,
    /// A role that the principal holds. Repeat it for more
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
    pub(crate) roles: Vec<String>,
}

impl RequesterOptions {
    pub(crate) fn principal(&self) -> Principal {
        with_roles(Principal::new(&self.principal), &self.roles)
    }
}

// The person who gives an answer, and their reason.
#[derive(Args)]
pub(crate) struct ApproverOptions {
    /// Your reason, which is kept in the receipt
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
    /// Who answers. By default the system's user
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// A role that they hold. Repeat it for more
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
    roles: Vec<String>,
}

impl ApproverOptions {
    pub(crate) fn principal(&self) -> Principal {
        let person = self.principal.clone().map_or_else(Principal::system_user, Principal::new);
        with_roles(person, &self.roles)
    }

    pub(crate) fn signed(&self) -> Signed {
        self.principal().because(&self.reason)
    }

    /// Adds the reason to a request for a server, where the token says who answers.
    pub(crate) fn add_to_request(&self, mut request: Value) -> Result<Value, Failure> {
        if self.principal.is_some() || !self.roles.is_empty() {
            let problem = "a server takes your name and roles from your token; leave out --principal and --role";
            return Err(Failure::Input(problem.into()));
        }
        request
            .as_object_mut()
            .map(|fields| fields.insert("reason".into(), self.reason.as_str().into()));
        Ok(request)
    }
}

fn with_roles(mut principal: Principal, roles: &[String]) -> Principal {
    for role in roles {
        principal = principal.role(role);
    }
    principal
}
