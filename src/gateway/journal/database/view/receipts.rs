//! Writes, reads, erases and drops the receipts of a database.
//!
//! The chain only grows at its end, so what a step reads of it is not checked again at the commit.

use super::View;
use crate::gateway::api::Error;
use crate::gateway::journal::database::address::Kind;
use crate::gateway::journal::database::receipt_pages::Page;
use crate::gateway::journal::database::store::Connection;
use crate::gateway::journal::database::stored_receipts::{Gathering, Sealed, hashes_of_bodies};
use crate::gateway::journal::receipt_row::{Body, Header, ReceiptRow};
use crate::gateway::journal::{Transaction, Whose};

/// The most rows that one step erases or drops.
const ROWS: usize = 256;

impl View<'_> {
    pub(super) fn gather(&mut self, header: Header, body: Body) -> Result<(), Error> {
        let id = header.action.clone().unwrap_or_default();
        let shares = match body.args.as_ref().filter(|_| header.event == "requested") {
            Some(arguments) => self.share_arguments(&id, arguments)?,
            None => false,
        };
        let full = self.gathering.take_if(|row| !row.has_room_for(&header, shares));
        self.receipts.extend(full.map(Gathering::finish));
        let row = match self.gathering.take() {
            Some(row) => row,
            None => Gathering::new(&header, self.random()?),
        };
        match self.gathering.insert(row).add(header, body, shares)? {
            Some(arguments) => self.draft.write(Kind::Arguments.at(&id), Some(arguments.into())),
            None => Ok(()),
        }
    }

    /// The store, once its chain has every receipt that was committed before this step.
    pub(super) fn sealed_store(&mut self) -> Result<&mut dyn Connection, Error> {
        self.refuse_after_writes()?;
        self.draft.store.seal()?;
        Ok(self.draft.store)
    }

    pub(super) fn read_receipts(
        &mut self,
        of: Whose,
        after: u64,
        most: usize,
    ) -> Result<Vec<ReceiptRow>, Error> {
        let tenant = &self.tenant.clone();
        let store = self.sealed_store()?;
        let mut page = Page { of, tenant, after, most_rows: most };
        let mut receipts = page.of_version_1(store)?;
        // Most of the later rows have one or two receipts.
        page.most_rows = most.div_ceil(2);
        while receipts.is_empty() {
            let rows = page.sealed(store)?;
            let Some(last) = rows.last() else { break };
            page.after = last.end.seq;
            for row in rows {
                let (own_tenant, own) = row.receipts()?;
                let is_wanted =
                    |it: &ReceiptRow| it.seq > after && of.includes(tenant, &own_tenant, &it.run);
                receipts.extend(own.into_iter().filter(is_wanted));
                if receipts.len() >= most {
                    break;
                }
            }
        }
        Ok(receipts)
    }

    pub(super) fn erase_page(
        &mut self,
        run: &str,
        after: u64,
        until: u64,
    ) -> Result<Option<u64>, Error> {
        let tenant = &self.tenant.clone();
        let page = Page { of: Whose::Run(run), tenant, after, most_rows: ROWS };
        let mut last = None;
        for old in page.of_version_1(self.sealed_store()?)?.iter().filter(|old| old.seq < until) {
            self.draft.write(Kind::OldBody.at(&old.seq.to_string()), None)?;
            last = Some(old.seq);
        }
        if last.is_some() {
            return Ok(last);
        }
        for row in page.sealed(self.draft.store)?.iter().filter(|row| row.end.seq < until) {
            let (own_tenant, receipts) = row.receipts()?;
            if row.bodies.is_some()
                && receipts.iter().all(|it| page.of.includes(tenant, &own_tenant, &it.run))
            {
                let address = Kind::ErasedBodies.at(&row.end.seq.to_string());
                self.draft.write(address, Some(hashes_of_bodies(&receipts)))?;
                self.let_go_of(row)?;
            }
            last = Some(row.end.seq);
        }
        Ok(last)
    }

    pub(super) fn drop_page(&mut self, until: u64) -> Result<bool, Error> {
        let page = Page { of: Whose::AllTenants, tenant: "", after: 0, most_rows: 4 * ROWS };
        let old = page.of_version_1(self.sealed_store()?)?;
        let mut last = old.iter().map(|row| row.seq).take_while(|seq| *seq <= until).last();
        if old.is_empty() {
            for row in page.sealed(self.draft.store)?.iter().filter(|row| row.end.seq <= until) {
                self.let_go_of(row)?;
                last = Some(row.end.seq);
            }
        }
        let Some(last) = last else { return Ok(false) };
        self.draft.write(Kind::ReceiptsUntil.at(&last.to_string()), None).map(|()| true)
    }

    fn let_go_of(&mut self, row: &Sealed) -> Result<(), Error> {
        let shared = row.arguments_of.as_ref().zip(row.arguments.as_ref());
        shared.map_or(Ok(()), |(id, arguments)| self.release_arguments(id, arguments))
    }
}
