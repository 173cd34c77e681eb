//! Finding the open transactions of a log that a Java broker wrote. Java keeps no list of them.

use std::io;

use retrorocket_message::LogOffset;

use crate::health::unusable;
use crate::store::Store;
use crate::transactions::{OpenTransactions, Step};

impl Store {
    /// Reads the log from the file that holds `log_offset`, unless its transactions are known
    /// already.
    pub fn search_transactions(&self, log_offset: LogOffset) -> io::Result<()> {
        let _searching = self.transactions.begin_search();
        let files = self.log.files();
        let from = files.file_start(log_offset).max(self.log.start());
        let known_from = self.transactions.known_from();
        if from >= known_from {
            return Ok(());
        }
        // The scan goes to the log's end, since a decision may lie anywhere after its message.
        let mut found = OpenTransactions::starting_at(from);
        let end = files.scan(from..self.log.end(), &mut |record| {
            let offset = record.log_offset();
            match Step::of_record(&record) {
                Some(Step::Prepares)
                    if offset >= known_from || self.tombstones.hides(record.topic, offset) => {}
                Some(step) => found.apply(step, offset),
                None => {}
            }
            Ok(())
        })?;
        if let Some(flaw) = end.flaw {
            return Err(unusable(format!("{}: {flaw}", files.place(end.offset))));
        }
        self.transactions.add_earlier(found);
        Ok(())
    }
}
