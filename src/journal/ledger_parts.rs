//! Reads and writes the sidecars that make up a feed's ledger of files.

use rayon::prelude::*;

use super::{Journal, JournalState};
use crate::error::Result;
use crate::source::FileLedger;
use crate::storage::{Uploads, sidecar, with_waiting_threads};

impl JournalState {
    fn ledger_parts(&self) -> Vec<String> {
        self.ledger.iter().chain(&self.ledger_updates).cloned().collect()
    }

    pub(super) fn set_ledger(&mut self, ledger: &FileLedger, uploads: &Uploads) -> Result<()> {
        let mut parts = self.ledger_parts();
        let next = ledger.next_part(&parts)?;
        parts.truncate(next.kept_parts);
        parts.push(sidecar::write(uploads, "json.zst", next.bytes)?);
        self.ledger = Some(parts.remove(0));
        self.ledger_updates = parts;
        Ok(())
    }
}

impl Journal {
    pub fn ledger(&self) -> Result<FileLedger> {
        let location = self.location();
        let names = self.state().map(JournalState::ledger_parts).unwrap_or_default();
        let parts: Vec<_> = with_waiting_threads(location, names.len(), || {
            names.par_iter().map(|name| sidecar::read(location, name)).collect()
        })?;
        let mut ledger = FileLedger::default();
        for (name, bytes) in names.iter().zip(parts) {
            ledger.add_part(name, &bytes)?;
        }
        Ok(ledger)
    }
}
