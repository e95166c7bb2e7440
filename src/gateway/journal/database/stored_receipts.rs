//! How a database stores receipts: those that one step writes for one run share a row.
//!
//! The chain covers the same JSON as in an archive. A row holds that text packed, without the parts
//! that can be worked out again: the numbers, the hashes of the bodies, and all but the last of the
//! chain's hashes. So a row can be written before its place in the chain is known. Sealing adds that.
//! This is a stored format.

use std::io;

use sha2::{Digest, Sha256};

use super::packing::{pack, unpack};
use crate::gateway::api::{Error, digest};
use crate::gateway::journal::receipt_row::{Body, ERASED, Header, ReceiptRow, chained};
use crate::gateway::journal::{decode, encode};

/// The most receipts in one row.
const MOST: usize = 64;
/// How the JSON of every header starts and ends before it is sealed.
const HEADER_ENDS: [&str; 2] = [r#"{"seq":0,"at":0,"#, r#","body":""}"#];
/// How the JSON of every body starts. The salt follows.
const BODY_START: &str = r#"{"salt":""#;
/// What a stored body has in place of the arguments that it shares with its action.
const SHARED: &str = "\u{1}";
const HASH_BYTES: usize = 32;

/// A row that a step is still adding to.
pub(super) struct Gathering {
    run: (String, String),
    salt: String,
    headers: Vec<String>,
    /// The salt, and then a line for each body.
    bodies: String,
    body_hashes: Vec<u8>,
    arguments_of: Option<String>,
    /// An erase removes the bodies of whole rows, so its own receipt must have a row to itself.
    is_erasure: bool,
}

/// A row without its place in the chain.
pub(crate) struct Unsealed {
    /// See [`run_number`].
    pub run: i64,
    pub headers: Vec<u8>,
    pub bodies: Vec<u8>,
    pub body_hashes: Vec<u8>,
    /// The action whose arguments one of the bodies shares.
    pub arguments_of: Option<String>,
}

/// The number, the time and the hash of the chain's last receipt.
#[derive(Default)]
pub(crate) struct ChainEnd {
    pub seq: u64,
    pub at: u64,
    pub hash: String,
}

/// A row of the chain.
pub(super) struct Sealed {
    /// These are the last receipt's.
    pub end: ChainEnd,
    pub run: i64,
    pub headers: Vec<u8>,
    /// `None` once they have been erased. The row has their hashes instead.
    pub bodies: Option<Vec<u8>>,
    pub body_hashes: Vec<u8>,
    pub arguments_of: Option<String>,
    pub arguments: Option<String>,
}

impl Gathering {
    pub fn new(first: &Header, salt: String) -> Self {
        Self {
            run: (first.tenant.clone(), first.run.clone()),
            bodies: salt.clone(),
            salt,
            headers: Vec::new(),
            body_hashes: Vec::new(),
            arguments_of: None,
            is_erasure: first.event == ERASED,
        }
    }

    pub fn has_room_for(&self, header: &Header, shares_arguments: bool) -> bool {
        (&header.tenant, &header.run) == (&self.run.0, &self.run.1)
            && self.headers.len() < MOST
            && !(self.is_erasure || header.event == ERASED)
            && !(shares_arguments && self.arguments_of.is_some())
    }

    /// Adds a receipt. If it `shares_arguments`, they are left out and returned.
    pub fn add(
        &mut self,
        header: Header,
        mut body: Body,
        shares_arguments: bool,
    ) -> Result<Option<String>, Error> {
        body.salt.clone_from(&self.salt);
        let (text, shared) = if shares_arguments {
            // Such arguments are long, so their JSON is hashed without being kept.
            let mut hasher = Hasher(Sha256::new());
            serde_json::to_writer(&mut hasher, &body).map_err(Error::damaged)?;
            self.body_hashes.extend(hasher.0.finalize());
            self.arguments_of.clone_from(&header.action);
            let shared = body.args.replace(SHARED.into());
            (encode(&body)?, shared)
        } else {
            let text = encode(&body)?;
            self.body_hashes.extend(Sha256::digest(&text));
            (text, None)
        };
        self.bodies.extend(["\n", text.split_at(BODY_START.len() + self.salt.len()).1]);
        let text = encode(&header)?;
        let middle =
            text.strip_prefix(HEADER_ENDS[0]).and_then(|it| it.strip_suffix(HEADER_ENDS[1]));
        self.headers
            .push(middle.ok_or_else(|| Error::damaged("a receipt is sealed twice"))?.into());
        Ok(shared)
    }

    pub fn finish(self) -> Unsealed {
        Unsealed {
            run: run_number(&self.run.0, &self.run.1),
            headers: pack(&self.headers.join("\n")),
            bodies: pack(&self.bodies),
            body_hashes: self.body_hashes,
            arguments_of: self.arguments_of,
        }
    }
}

/// Hashes what is written to it.
struct Hasher(Sha256);

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The number by which a run's rows are found. Its upper half depends on the tenant alone. Two runs may
/// have the same number, so a reader must still look at each header.
pub(super) fn run_number(tenant: &str, run: &str) -> i64 {
    let half =
        |name| i64::from_str_radix(&digest::short(name).split_off(8), 16).unwrap_or_default();
    half(tenant) << 32 | half(run)
}

impl ChainEnd {
    /// Adds a row to the chain. It cannot fail, so that a row of nonsense does not keep the later ones
    /// from being sealed. Such a row is found when the chain is verified.
    pub fn seal(&mut self, at: u64, headers: &[u8], body_hashes: &[u8]) {
        // Times never go backwards along the chain, even if the clock does.
        self.at = self.at.max(at);
        let headers = unpack(headers).unwrap_or_default();
        let mut headers = headers.split('\n');
        // The function `seal` on Postgres counts a row's receipts in the same way.
        let too_few = (body_hashes.len() < HASH_BYTES).then_some(body_hashes);
        for body_hash in body_hashes.chunks_exact(HASH_BYTES).chain(too_few) {
            self.seq += 1;
            let header =
                whole_header(self.seq, self.at, headers.next().unwrap_or_default(), body_hash);
            self.hash = chained(&self.hash, &header);
        }
    }

    pub fn hash_bytes(&self) -> Vec<u8> {
        hex::decode(&self.hash).unwrap_or_default()
    }
}

fn whole_header(seq: u64, at: u64, middle: &str, body_hash: &[u8]) -> String {
    format!(r#"{{"seq":{seq},"at":{at},{middle},"body":"{}"}}"#, digest::hex(body_hash))
}

impl Sealed {
    /// The row's tenant and its receipts.
    pub fn receipts(&self) -> Result<(String, Vec<ReceiptRow>), Error> {
        self.read().ok_or_else(|| Error::damaged(format!("receipt {} was edited", self.end.seq)))
    }

    fn read(&self) -> Option<(String, Vec<ReceiptRow>)> {
        let headers = unpack(&self.headers).ok()?;
        let count = headers.split('\n').count();
        let (bodies, body_hashes) = match &self.bodies {
            Some(bodies) => {
                let bodies = self.whole_bodies(bodies)?;
                let hashes = bodies.iter().flat_map(Sha256::digest).collect();
                (bodies, hashes)
            }
            None => (Vec::new(), self.body_hashes.clone()),
        };
        (body_hashes.len() == count * HASH_BYTES && !self.end.hash.is_empty()).then_some(())?;

        let (mut bodies, mut receipts) = (bodies.into_iter(), Vec::<ReceiptRow>::new());
        let (mut tenant, mut run) = Default::default();
        let numbers = (self.end.seq + 1).checked_sub(count as u64)?..;
        for ((seq, middle), hash) in
            numbers.zip(headers.split('\n')).zip(body_hashes.chunks(HASH_BYTES))
        {
            let header = whole_header(seq, self.end.at, middle, hash);
            // Verifying compares each later header's run with this one.
            if receipts.is_empty() {
                Header { tenant, run, .. } = decode(&header).ok()?;
            }
            let hash = if seq == self.end.seq { self.end.hash.clone() } else { String::new() };
            receipts.push(ReceiptRow { seq, run: run.clone(), header, hash, body: bodies.next() });
        }
        (self.run == run_number(&tenant, &run)).then_some((tenant, receipts))
    }

    fn whole_bodies(&self, packed: &[u8]) -> Option<Vec<String>> {
        let text = unpack(packed).ok()?;
        let mut lines = text.split('\n');
        let (salt, gap) = (lines.next()?, r#""args":"\u0001""#);
        let whole = |line: &str| match (&self.arguments, line.contains(gap)) {
            (Some(arguments), true) => {
                let (before, after) = line.split_once(gap)?;
                Some(
                    [BODY_START, salt, before, r#""args":"#, &encode(arguments).ok()?, after]
                        .concat(),
                )
            }
            _ => Some([BODY_START, salt, line].concat()),
        };
        lines.map(whole).collect()
    }
}

/// What takes the place of these receipts' bodies when they are erased.
pub(super) fn hashes_of_bodies(receipts: &[ReceiptRow]) -> Vec<u8> {
    receipts.iter().flat_map(|row| &row.body).flat_map(Sha256::digest).collect()
}
