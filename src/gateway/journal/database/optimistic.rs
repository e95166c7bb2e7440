//! Commits a plan on a distant server, in one round trip if nobody has interfered.
//!
//! The server takes the plan's locks, checks all that was read, and only then writes and commits. No
//! lock is held while a message travels. If the check fails because others use the same rows, the next
//! attempt takes its locks first and keeps them, so that a busy key or budget starves nobody.

use std::collections::HashSet;
use std::time::Duration;

use super::address::{Address, Answer};
use super::locks::{Locks, is_unlocked_list};
use super::store::{Answers, Connection, Parameter, Plan, Row, Store, Verdict};
use crate::gateway::api::Error;

/// The server's side. `step.sql` is the real one, and the simulation has a model of it.
pub(crate) trait Server: Connection {
    /// The server's time, as well as this process knows it. It connects if it must.
    fn begin(&mut self) -> Result<u64, Error>;
    /// One round trip. The inner error is the server's objection to this request.
    fn exchange(&mut self, request: &Request) -> Result<Result<Response, Error>, Error>;
    /// Rolls back the transaction that an earlier request has left open.
    fn release(&mut self);
}

#[derive(Default)]
pub(crate) struct Request<'a> {
    pub scope: Scope,
    pub locks: Locks,
    /// What the answers are believed to be.
    pub checks: Vec<(&'a Address, &'a Answer)>,
    /// Rows to read. The server may leave out a large one that is not the first.
    pub questions: Vec<Address>,
    /// What to write if the checks hold, and the response is not late.
    pub plan: Option<&'a Plan>,
    pub synced: bool,
}

/// Which transaction a request runs in.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Scope {
    /// Its own, unless one is open.
    #[default]
    Alone,
    /// A new one, which stays open. One that was open is rolled back first.
    Open,
    /// The open one, which then ends.
    Close,
}

#[derive(Default)]
pub(crate) struct Response {
    /// The answers to the questions, and to each check that failed.
    pub answers: Answers,
    /// Whether the server's time, once it had the locks, was far from what this process believed. That
    /// is never so for [`Scope::Close`], whose step began under its locks.
    pub is_late: bool,
}

impl Response {
    fn holds(&self) -> bool {
        self.answers.is_empty() && !self.is_late
    }
}

pub(crate) struct Optimistic<S> {
    server: S,
    synced: bool,
    /// The addresses whose answers the server's last response confirmed or gave. All were so at one moment.
    confirmed: Option<HashSet<Address>>,
    /// Whether a check has failed because of other writers.
    is_contended: bool,
    failures: u32,
    /// The locks of the open transaction, if there is one.
    held: Option<Locks>,
    has_sealed: bool,
}

impl<S: Server> Optimistic<S> {
    pub fn new(server: S) -> Self {
        let (confirmed, held) = (None, None);
        Self {
            server,
            synced: false,
            confirmed,
            is_contended: false,
            failures: 0,
            held,
            has_sealed: false,
        }
    }

    /// A plan without writes needs no lock. It stands if all its reads were so at one moment.
    fn check(&mut self, plan: &Plan) -> Result<Result<Verdict, Error>, Error> {
        let is_confirmed = |all: &HashSet<_>| plan.reads.keys().all(|read| all.contains(read));
        if self.confirmed.as_ref().is_some_and(is_confirmed) {
            return Ok(Ok(Verdict::Committed));
        }
        Ok(self.send(plan, Request::default())?.map(verdict))
    }

    fn write(&mut self, plan: &Plan) -> Result<Result<Verdict, Error>, Error> {
        let mut locks = Locks::of(plan);
        // No lock keeps a listing true, so a write that shared its transaction might never get through.
        let has_a_listing = self.is_contended && plan.reads.keys().any(is_unlocked_list);
        if plan.is_divisible && (locks.are_too_many() || has_a_listing) {
            return Ok(Ok(Verdict::Divide));
        }
        if self.is_contended && !self.held.as_ref().is_some_and(|held| held.cover(&locks)) {
            // More locks would have to be taken out of order, so all are taken anew.
            locks.add_all(self.held.take().unwrap_or_default());
            let locks = self.held.insert(std::mem::take(&mut locks).within_limit()).clone();
            match self.send(plan, Request { scope: Scope::Open, locks, ..Request::default() })? {
                Ok(response) if response.holds() => {}
                stale_or_refused => return Ok(stale_or_refused.map(verdict)),
            }
        }
        let (scope, locks) = match self.held.take() {
            Some(_) => (Scope::Close, Locks::default()),
            None => (Scope::Alone, locks.within_limit()),
        };
        let request =
            Request { scope, locks, plan: Some(plan), synced: self.synced, ..Request::default() };
        let response = self.send(plan, request)?;
        if let Ok(Response { answers, .. }) = &response {
            // If only guesses were wrong, nobody else need be near.
            let had_seen = |address| plan.reads.get(address).is_some_and(Option::is_some);
            self.failures += 1;
            self.is_contended |= self.failures > 1 || answers.keys().any(had_seen);
        }
        Ok(response.map(verdict))
    }

    fn send<'a>(
        &mut self,
        plan: &'a Plan,
        request: Request<'a>,
    ) -> Result<Result<Response, Error>, Error> {
        let response =
            self.server.exchange(&Request { checks: plan.reads.iter().collect(), ..request })?;
        if !response.as_ref().is_ok_and(Response::holds) {
            self.confirmed = Some(plan.reads.keys().cloned().collect());
        }
        Ok(response)
    }
}

fn verdict(response: Response) -> Verdict {
    if response.holds() { Verdict::Committed } else { Verdict::Again(response.answers) }
}

impl<S: Server> Store for Optimistic<S> {
    fn begin(&mut self, synced: bool, _: bool) -> Result<u64, Error> {
        self.synced = synced;
        self.server.begin()
    }

    fn is_distant(&self) -> bool {
        true
    }

    fn fetch(&mut self, wanted: &Address, likely: Vec<Address>) -> Result<Answers, Error> {
        let questions = [wanted.clone()].into_iter().chain(likely).collect();
        let Response { answers, .. } =
            self.server.exchange(&Request { questions, ..Request::default() })??;
        // The rows that were confirmed earlier may have changed since, and this answer may be the change.
        self.confirmed = None;
        Ok(answers)
    }

    fn commit(&mut self, plan: &Plan) -> Result<Verdict, Error> {
        let verdict = if plan.only_reads() { self.check(plan)? } else { self.write(plan)? };
        Ok(verdict.unwrap_or_else(Verdict::Refused))
    }

    fn end(&mut self) {
        if self.held.take().is_some() {
            self.server.release();
        }
        (self.confirmed, self.is_contended, self.failures, self.has_sealed) = Default::default();
    }
}

impl<S: Server> Connection for Optimistic<S> {
    fn query(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Row>, Error> {
        self.server.query(sql, parameters)
    }

    fn seal(&mut self) -> Result<(), Error> {
        // Sealing is a transaction of its own, so it cannot happen inside another.
        let is_due = self.held.is_none() && !std::mem::replace(&mut self.has_sealed, true);
        if is_due { self.server.seal() } else { Ok(()) }
    }

    fn owner(&mut self) -> Result<String, Error> {
        self.server.owner()
    }

    fn is_own(&self, owner: &str) -> bool {
        self.server.is_own(owner)
    }

    fn version_when_opened(&self) -> i64 {
        self.server.version_when_opened()
    }

    fn maintain(&mut self) -> Option<Duration> {
        self.server.maintain()
    }

    fn administer(&mut self, role: &str, statements: &str) -> Result<(), Error> {
        // This commits by itself, which would end an open transaction and its locks unnoticed.
        if self.held.take().is_some() {
            self.server.release();
        }
        self.server.administer(role, statements)
    }
}
