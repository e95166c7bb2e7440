//! What release 0.1.0 promised, checked through today's `harness` binary.
//!
//! The data is in `tests/fixtures/released-v1`, whose README says what each file holds. When one of
//! these tests fails, a change would break a user of the release: fix the code, never the data.
//!
//! | File | Job |
//! |---|---|
//! | `fixtures.rs` | Finds the frozen files, and pins their hashes |
//! | `shop.rs` | A private copy of a frozen journal, with the project that wrote it |
//! | `engine.rs` | A client of `harness serve` |
//! | `actions.rs`, `grants.rs`, `runs.rs`, `front_ends.rs`, `supervised.rs`, `audit.rs` | Work goes on with each item in the journals |
//! | `migration.rs` | Opening a frozen journal migrates it, and that shuts the released binary out |
//! | `killed.rs` | A kill at any point of that migration loses nothing |
//! | `pattern.rs` | Compares JSON with frozen JSON, and allows additions |
//! | `transcripts.rs` | Replays frozen conversations: `serve`, `ui`, `--json`, policies and scenarios |
//! | `listings.rs` | No command, flag or policy key is gone |

/// Makes one test per journal. Those on Postgres are reported as ignored without `.ci/postgres`.
macro_rules! on_each_journal {
    ($($test:ident),+ $(,)?) => {
        mod on_sqlite {
            $(#[test]
            fn $test() {
                super::$test(super::Store::Sqlite);
            })+
        }
        mod on_postgres {
            $(#[test]
            #[ignore = "needs a server: run .ci/postgres"]
            fn $test() {
                super::$test(super::Store::Postgres);
            })+
        }
    };
}

mod actions;
mod audit;
mod engine;
mod fixtures;
mod front_ends;
mod grants;
mod killed;
mod listings;
mod migration;
mod pattern;
mod runs;
mod shop;
mod supervised;
mod transcripts;
