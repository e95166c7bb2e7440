//! The entries of `[servers]`, and the table `[mcp]`.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// What holds for every MCP server behind the proxy.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Mcp {
    /// Record each tool's description and schema when it is first seen. A call of a tool that has changed or
    /// appeared since then asks, until a person approves one.
    pub pin_tools: bool,
}

/// A server's command as a list of words, or a table.
#[derive(Clone, JsonSchema)]
#[serde(untagged)]
pub(crate) enum WrittenServer {
    Words(Vec<String>),
    Table(McpEntry),
}

/// How to reach one MCP server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct McpEntry {
    /// The command that starts the server, as a list of words.
    pub command: Vec<String>,
    /// The variables that `harness serve --listen` passes on to that command, besides those such as PATH.
    pub env: Vec<String>,
    /// The address of a server that speaks Streamable HTTP. `$NAME` stands for a variable.
    pub url: Option<String>,
    /// The headers to send there. `$NAME` stands for a variable.
    pub headers: BTreeMap<String, String>,
    /// For OAuth: the id of a client that you have registered.
    pub client_id: Option<String>,
    /// For how many seconds that server may be silent about a request. The default is 300.
    pub timeout: Option<u32>,
}

/// A derived one would try both forms, and could then not say which key is wrong.
impl<'de> Deserialize<'de> for WrittenServer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = WrittenServer;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(
                    "a list with the words of a command, or a table with `command` or `url`",
                )
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<WrittenServer, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(words)).map(WrittenServer::Words)
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<WrittenServer, A::Error> {
                McpEntry::deserialize(MapAccessDeserializer::new(keys)).map(WrittenServer::Table)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

impl WrittenServer {
    pub(crate) fn entry(&self) -> McpEntry {
        match self.clone() {
            Self::Words(command) => McpEntry { command, ..McpEntry::default() },
            Self::Table(entry) => entry,
        }
    }
}

impl McpEntry {
    /// What to write instead, if the entry cannot be used.
    pub fn mistake(&self) -> Option<&'static str> {
        let has_keys_of_url =
            !self.headers.is_empty() || self.client_id.is_some() || self.timeout.is_some();
        let is_written_out = |(name, value): (&String, &String)| {
            Self::is_secret_header(name) && !value.contains('$')
        };
        match &self.url {
            None if self.command.is_empty() => Some("write the words of the server's command"),
            None if self.env.iter().any(|name| name.contains('=')) => {
                Some("write only the names of variables in `env`")
            }
            None if has_keys_of_url => Some("`headers`, `client_id` and `timeout` need a `url`"),
            Some(_) if !self.command.is_empty() || !self.env.is_empty() => {
                Some("write either `url`, or `command` and `env`")
            }
            Some(_) if self.timeout == Some(0) => Some("write a timeout of at least one second"),
            // The journal stores the policy's text, and other users can read a command line.
            Some(_) if self.headers.iter().any(is_written_out) => Some(
                "keep a credential in a variable, and name that in the header, as in 'Bearer $TOKEN'. A shell needs those single quotes",
            ),
            _ => None,
        }
    }

    /// Whether the name of this header says that it carries a credential.
    pub fn is_secret_header(name: &str) -> bool {
        ["auth", "cookie", "key", "password", "secret", "token"]
            .iter()
            .any(|word| name.to_lowercase().contains(word))
    }
}
