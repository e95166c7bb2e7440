//! A model of what `step.sql` does, in which shuttle may switch threads between any two of its parts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shuttle::sync::{Condvar, Mutex};

use crate::gateway::journal::database::address::{Address, Answer, Group, Kind, join_group};
use crate::gateway::journal::database::attempts::{Failure, Session};
use crate::gateway::journal::database::locks::Lock;
use crate::gateway::journal::database::optimistic::{Optimistic, Request, Response, Scope, Server};
use crate::gateway::journal::database::store::{Connection, Parameter, Row};
use crate::gateway::journal::handle::Timing;
use crate::gateway::journal::job::{Durability, Executor, Job};
use crate::gateway::journal::news::News;
use crate::gateway::{Error, Journal};

/// Says which locks the server fails to take.
pub(super) type Removed = fn(&Lock) -> bool;

pub(super) struct Database {
    pub state: Mutex<State>,
    released: Condvar,
    removed: Removed,
}

#[derive(Default)]
pub(super) struct State {
    rows: BTreeMap<Address, Arc<Vec<u8>>>,
    /// Each lock that is held: by which client, and whether exclusively.
    held: Vec<(usize, Lock, bool)>,
    clients: usize,
    /// What the server has seen happen, good and bad.
    pub seen: BTreeSet<&'static str>,
}

impl Database {
    pub fn new(removed: Removed) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), released: Condvar::new(), removed })
    }

    /// The journal as one more process sees it.
    pub fn connect(self: &Arc<Self>) -> Journal {
        let mut state = self.state.lock().unwrap();
        state.clients += 1;
        let client = Client { database: self.clone(), number: state.clients, is_open: false };
        Journal::on(Mutex::new(Session::new(Box::new(Optimistic::new(client)), Timing::default())))
    }
}

impl State {
    /// No process dies in this model, so there are no orphans.
    fn answer(&self, address: &Address) -> Answer {
        if let Some(row) = self.rows.get(address) {
            return Some(row.clone());
        }
        let rows = self.rows.iter().filter(|(row, _)| row.group().as_ref() == Some(address));
        let text = |value: &[u8]| String::from_utf8(value.into()).unwrap();
        let group: Group = rows.map(|(row, value)| (row.second.clone(), text(value))).collect();
        join_group(&group).map(Arc::new)
    }

    fn write(&mut self, address: &Address, value: &Answer) {
        let is_committing = |row: Answer| row.is_some_and(|row| row.starts_with(b"committing\n"));
        if address.kind == Kind::Action
            && is_committing(value.clone())
            && !is_committing(self.answer(address))
            && self.answer(&Kind::Pauses.at("")).is_some()
        {
            self.seen.insert("a write began during a pause");
        }
        self.rows.remove(address);
        self.rows.extend(value.clone().map(|value| (address.clone(), value)));
    }
}

struct Client {
    database: Arc<Database>,
    number: usize,
    is_open: bool,
}

impl Client {
    fn lock(&self, lock: &Lock, is_exclusive: bool) {
        let mut state = self.database.state.lock().unwrap();
        while state
            .held
            .iter()
            .any(|(_, other, exclusive)| other == lock && (is_exclusive || *exclusive))
        {
            state.seen.insert("a step waited for a lock");
            state = self.database.released.wait(state).unwrap();
        }
        state.held.push((self.number, lock.clone(), is_exclusive));
    }
}

impl Server for Client {
    fn begin(&mut self) -> Result<u64, Error> {
        Ok(1 << 40)
    }

    fn exchange(&mut self, request: &Request) -> Result<Result<Response, Error>, Error> {
        if request.scope == Scope::Open {
            self.release();
        }
        self.is_open =
            request.scope == Scope::Open || self.is_open && request.scope == Scope::Alone;
        for (lock, is_exclusive) in
            request.locks.0.iter().filter(|(it, _)| !(self.database.removed)(it))
        {
            self.lock(lock, *is_exclusive);
        }
        let stale = |state: &State| {
            let stale =
                request.checks.iter().filter(|(address, was)| state.answer(address) != **was);
            let addresses = stale.map(|(address, _)| *address).chain(&request.questions);
            addresses.map(|address| (address.clone(), state.answer(address))).collect()
        };
        let response =
            Response { answers: stale(&self.database.state.lock().unwrap()), is_late: false };

        if let Some(plan) = request.plan.filter(|_| response.answers.is_empty()) {
            // Others get many turns here, as they do while a real commit waits for the disk.
            (0..8).for_each(|_| shuttle::thread::sleep(std::time::Duration::ZERO));
            let mut state = self.database.state.lock().unwrap();
            if !stale(&state).is_empty() {
                state.seen.insert("a step committed on what no longer held");
            }
            if request.scope == Scope::Close {
                state.seen.insert("a step was run again under its locks");
            }
            plan.writes.iter().for_each(|(address, value)| state.write(address, value));
        }
        if !self.is_open {
            self.release();
        }
        Ok(Ok(response))
    }

    fn release(&mut self) {
        self.is_open = false;
        self.database.state.lock().unwrap().held.retain(|(client, ..)| *client != self.number);
        self.database.released.notify_all();
    }
}

impl Connection for Client {
    fn query(&mut self, sql: &str, _: &[Parameter]) -> Result<Vec<Row>, Error> {
        Err(Error::unavailable(format!("the model has no SQL: {sql}")))
    }

    fn owner(&mut self) -> Result<String, Error> {
        Ok(self.number.to_string())
    }

    fn is_own(&self, owner: &str) -> bool {
        owner == self.number.to_string()
    }

    fn version_when_opened(&self) -> i64 {
        Journal::VERSION.into()
    }
}

impl Executor for Mutex<Session> {
    fn submit(&self, durability: Durability, job: Box<dyn Job>) {
        let mut batch = [(durability, job)];
        let committed = match self.lock().unwrap().transact(&mut batch, true) {
            Ok(_) => Ok(()),
            Err(Failure::Step(error) | Failure::Journal(error)) => Err(error),
            Err(Failure::Busy | Failure::TooMany) => panic!("one step that may wait cannot end so"),
        };
        batch[0].1.answer(committed);
    }

    fn listen(&self) -> Arc<News> {
        Arc::default()
    }
}
