//! Finds the row for which a server has refused a whole set.

use crate::{Fault, FaultClass, NetChanges, Result, Table};

impl NetChanges<'_> {
    /// Gives `fault` the name of the row that causes it. `rehearse` writes changes as they were written before, undoes
    /// them, and gives the server's refusal if there is one. It is called about once for each halving.
    pub fn blame(
        &self,
        table: &Table,
        fault: Fault,
        mut rehearse: impl FnMut(&NetChanges<'_>) -> Result<Option<Fault>>,
    ) -> Result<Fault> {
        let count = self.deletes.len() + self.updates.len() + self.inserts.len();
        let place = format!("table {}", table.label());
        if fault.class != FaultClass::NeedsOperator || fault.message.starts_with(&format!("{place}, row (")) {
            return Ok(fault);
        }
        // Part of a swap of unique values is refused too, but in other words.
        let (mut passing, mut failing) = (0, count);
        while failing - passing > 1 {
            let middle = passing.midpoint(failing);
            let is_same = rehearse(&self.first(middle))?.is_some_and(|refusal| refusal.message == fault.message);
            *(if is_same { &mut failing } else { &mut passing }) = middle;
        }
        let stored = self.updates.iter().map(|update| &update.stored);
        let Some(row) = self.deletes.iter().chain(stored).chain(&self.inserts).nth(passing) else { return Ok(fault) };
        let message = fault.message.strip_prefix(&format!("{place}: ")).unwrap_or(&fault.message).to_owned();
        Ok(Fault { message, ..fault }.at(table.row_label(|column| row.get(column))))
    }

    /// In the order in which they are written.
    fn first(&self, mut count: usize) -> Self {
        fn take<T: Clone>(rows: &[T], count: &mut usize) -> Vec<T> {
            let taken = rows.len().min(*count);
            *count -= taken;
            rows[..taken].to_vec()
        }
        NetChanges {
            deletes: take(&self.deletes, &mut count),
            updates: take(&self.updates, &mut count),
            inserts: take(&self.inserts, &mut count),
            keys_changed: self.keys_changed,
        }
    }
}
