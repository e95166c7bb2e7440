//! One connection to the server: sending requests, waiting for them, and explaining their failures.

use std::error::Error as _;
use std::time::Duration;

use futures::future::{OptionFuture, join4};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::gateway::api::{Error, ErrorKind};
use crate::gateway::journal::database::store::{Cell, Parameter, Row};
use crate::gateway::journal::libpq::{ConnectError, Server};

/// SQL with its parameters.
pub(super) type Statement<'a> = (&'a str, Vec<(&'a (dyn ToSql + Sync), Type)>);

pub(super) type Reply = Result<Vec<Row>, Failure>;

pub(super) struct Link {
    server: Server,
    pub patience: Duration,
    client: Option<Client>,
    runtime: Runtime,
}

/// A request that failed.
pub(super) struct Failure {
    pub error: Error,
    /// The server's code, if it has answered that the request failed. Otherwise it may have been carried out.
    pub code: Option<SqlState>,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl Link {
    pub fn new(url: &str, patience: Duration) -> Result<Self, Error> {
        let runtime =
            Builder::new_current_thread().enable_all().build().map_err(Error::unavailable)?;
        Ok(Self { server: Server::parse(url)?, patience, client: None, runtime })
    }

    pub fn connect(&mut self) -> Result<(), Error> {
        let connecting =
            async { tokio::time::timeout(self.patience, self.server.connect(|_| {})).await };
        let (client, connection) = match self.runtime.block_on(connecting) {
            Ok(Ok(connected)) => connected,
            Ok(Err(ConnectError::Driver(error))) => return Err(self.explain(&error)),
            Ok(Err(ConnectError::Explained(why))) => return Err(self.unavailable(why)),
            Err(_) => return Err(self.timed_out()),
        };
        self.runtime.spawn(connection);
        self.client = Some(client);
        Ok(())
    }

    pub fn disconnect(&mut self) {
        self.client = None;
    }

    /// Whether there is a connection. One that the server closed while it was idle, as in a restart, is
    /// noticed here. A write that was sent into it would be left in doubt.
    pub fn is_connected(&mut self) -> bool {
        // The first turn lets the runtime see the socket's state, and the second lets the driver act on it.
        self.runtime.block_on(async {
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        });
        self.client.take_if(|client| client.is_closed());
        self.client.is_some()
    }

    /// Runs several statements in one round trip, and returns the integers of the last row. There are
    /// no parameters, so the statements must not contain text from outside.
    pub fn run_script(&mut self, statements: &str) -> Result<Vec<i64>, Failure> {
        let messages = self.exchange(async |client| client.simple_query(statements).await)?;
        let last = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        let columns =
            last.into_iter().flat_map(|row| (0..row.len()).filter_map(|column| row.get(column)));
        Ok(columns.filter_map(|text| text.parse().ok()).collect())
    }

    pub fn query(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Row>, Failure> {
        let bound = parameters.iter().map(|parameter| match parameter {
            Parameter::Text(text) => (text as &(dyn ToSql + Sync), Type::TEXT),
            Parameter::Integer(number) => (number as &(dyn ToSql + Sync), Type::INT8),
        });
        self.call(["", ""], (sql, bound.collect()))
    }

    /// Sends a statement between two scripts, in one round trip. Either script may be empty.
    pub fn call(&mut self, around: [&str; 2], statement: Statement) -> Reply {
        self.call_with(around, statement, None).map(|(rows, _)| rows)
    }

    /// The same, followed by a `rider` in a transaction of its own. Its failure is not the first one's.
    pub fn call_with(
        &mut self,
        [before, after]: [&str; 2],
        statement: Statement,
        rider: Option<Statement>,
    ) -> Result<(Vec<Row>, Option<Reply>), Failure> {
        let (rows, of_rider) = self.exchange(async |client| {
            let script = async |statements: &str| match statements {
                "" => Ok(()),
                _ => client.batch_execute(statements).await,
            };
            let rider = OptionFuture::from(rider.map(|rider| rows_of(client, rider)));
            let (before, rows, after, of_rider) =
                join4(script(before), rows_of(client, statement), script(after), rider).await;
            Ok((before.and(rows).and_then(|rows| after.map(|()| rows))?, of_rider))
        })?;
        Ok((rows, of_rider.map(|rows| rows.map_err(|error| self.fail(&error)))))
    }

    /// Sends one request, and waits a limited time for the reply.
    fn exchange<T>(
        &mut self,
        ask: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Failure> {
        let Some(client) = &self.client else {
            return Err(Failure { error: self.unavailable("the connection was lost"), code: None });
        };
        // This is longer than the server's lock timeout, so that the server's clearer message wins.
        let limit = self.patience + Duration::from_secs(2);
        match self.runtime.block_on(async { tokio::time::timeout(limit, ask(client)).await }) {
            Ok(answer) => answer.map_err(|error| self.fail(&error)),
            Err(_) => {
                self.disconnect();
                Err(Failure { error: self.timed_out(), code: None })
            }
        }
    }

    /// After an ordinary SQL error the connection is kept. After any other failure it is dropped.
    fn fail(&mut self, error: &tokio_postgres::Error) -> Failure {
        let reported = error.as_db_error().filter(|reported| reported.severity() == "ERROR");
        // The journal goes missing when it is dropped, or when the login's rights are revoked.
        // Connecting again says which it was.
        let must_reconnect = reported.is_none_or(|reported| match *reported.code() {
            SqlState::UNDEFINED_TABLE
            | SqlState::UNDEFINED_FUNCTION
            | SqlState::INVALID_SCHEMA_NAME => true,
            SqlState::INSUFFICIENT_PRIVILEGE => {
                reported.message().contains("schema agent_boundary")
            }
            _ => false,
        });
        let code = reported.map(|reported| reported.code().clone());
        self.client.take_if(|_| must_reconnect);
        Failure { error: self.explain(error), code }
    }

    fn explain(&self, error: &tokio_postgres::Error) -> Error {
        match (error.as_db_error(), error.source()) {
            (Some(reported), _) if *reported.code() == SqlState::INSUFFICIENT_PRIVILEGE => {
                Error::new(
                    ErrorKind::Refused,
                    format!("this database login may not do that: {}", reported.message()),
                )
            }
            (Some(reported), _) => self.unavailable(reported.message()),
            (_, Some(cause)) => self.unavailable(format!("{error}: {cause}")),
            _ => self.unavailable(error),
        }
    }

    fn timed_out(&self) -> Error {
        self.unavailable(format!("it did not answer within {:?}", self.patience))
    }

    pub fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("{}: {cause}", self.server.name))
    }
}

async fn rows_of(
    client: &Client,
    (sql, bound): Statement<'_>,
) -> Result<Vec<Row>, tokio_postgres::Error> {
    // The statement has no name. Behind a pooler, a name could mean another process's statement.
    let rows = client.query_typed(sql, &bound).await?;
    rows.iter().map(|row| (0..row.len()).map(|column| cell(row, column)).collect()).collect()
}

fn cell(row: &tokio_postgres::Row, column: usize) -> Result<Cell, tokio_postgres::Error> {
    let cell = match row.columns().get(column).map(|column| column.type_()) {
        Some(&Type::INT8) => row.try_get::<_, Option<_>>(column)?.map(Cell::Integer),
        Some(&Type::BYTEA) => row.try_get::<_, Option<_>>(column)?.map(Cell::Bytes),
        _ => row.try_get::<_, Option<String>>(column)?.map(|text| Cell::Bytes(text.into())),
    };
    Ok(cell.unwrap_or(Cell::Null))
}
