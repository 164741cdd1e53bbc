//! Writes that come while another is being synced go into one transaction, and share its sync.

use parking_lot::Mutex;
use penstock_core::Error;
use rusqlite::{Transaction, TransactionBehavior};
use tokio::sync::oneshot;

use crate::sqlite::connection::execute;
use crate::sqlite::error::explain;
use crate::store::{Store, blocking};

/// Does its work, or is told why there is no transaction. If that fails, it has answered.
type Job = Box<dyn FnOnce(Result<&Transaction, &Error>) -> Result<Answer, Error> + Send>;
/// Is told whether the work was committed.
type Answer = Box<dyn FnOnce(Result<(), Error>)>;

#[derive(Default)]
pub(crate) struct Waiting {
    jobs: Mutex<Vec<Job>>,
    /// Whoever has it runs all the jobs, so that no thread is held by one that only waits.
    turn: tokio::sync::Mutex<()>,
}

impl Store {
    /// Does all of `work` or none. It is on disk when this returns.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let ((reply, mut answer), folder) = (oneshot::channel(), self.folder().to_owned());
        self.0.waiting.jobs.lock().push(Box::new(move |db| {
            let done = match db {
                // Its caller has gone, and by now may have given up the right to write.
                _ if reply.is_closed() => Err(Error::closed("pipeline")),
                Ok(db) => work(db).map_err(|error| explain(&folder, &error)),
                Err(error) => Err(error.clone()),
            };
            match done {
                Ok(value) => Ok(Box::new(|end| drop(reply.send(end.map(|()| value))))),
                Err(error) => {
                    let _ = reply.send(Err(error.clone()));
                    Err(error)
                }
            }
        }));
        let (_turn, store) = (self.0.waiting.turn.lock().await, self.clone());
        if let Ok(result) = answer.try_recv() {
            return result;
        }
        blocking(move || {
            store.run_waiting();
            Ok(())
        })
        .await?;
        answer
            .try_recv()
            .unwrap_or_else(|_| Err(Error::closed("state database")))
    }

    fn run_waiting(&self) {
        let connection = self.0.writer.lock();
        let mut jobs = std::mem::take(&mut *self.0.waiting.jobs.lock()).into_iter();
        while jobs.len() > 0 {
            let begun = self.check_present().and_then(|()| {
                let db = Transaction::new_unchecked(&connection, TransactionBehavior::Immediate);
                db.map_err(|error| explain(self.folder(), &error))
            });
            let db = match begun {
                Ok(db) => db,
                Err(error) => return jobs.for_each(|job| drop(job(Err(&error)))),
            };
            let mut answers = Vec::new();
            let end = self.run_together(db, &mut jobs, &mut answers);
            answers.into_iter().for_each(|answer| answer(end.clone()));
        }
    }

    /// Takes at least one job. After an error, none of those that it took has any effect.
    fn run_together(
        &self,
        db: Transaction,
        jobs: &mut std::vec::IntoIter<Job>,
        answers: &mut Vec<Answer>,
    ) -> Result<(), Error> {
        let sql = |sql| execute(&db, sql, []).map_err(|error| explain(self.folder(), &error));
        answers.push(jobs.next().expect("there is one")(Ok(&db))?);
        while jobs.len() > 0 {
            sql("SAVEPOINT job")?;
            match jobs.next().expect("there is one")(Ok(&db)) {
                Ok(answer) => answers.push(answer),
                // SQLite gives up the whole transaction after some errors, such as a full disk.
                Err(error) => sql("ROLLBACK TO job").map_err(|_| error)?,
            }
            sql("RELEASE job")?;
        }
        db.commit().map_err(|error| explain(self.folder(), &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StateFolder;
    use crate::sqlite::connection::rows;

    #[tokio::test]
    async fn a_write_that_fails_or_is_given_up_leaves_those_beside_it_alone() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::new(folder.path().join("state"));
        let store = state.store().await.unwrap();
        store
            .write(|db| db.execute_batch("CREATE TABLE t (n)"))
            .await
            .unwrap();
        let insert = |n: u8| {
            Box::pin(store.write(move |db| {
                execute(db, "INSERT INTO t VALUES (?)", [n])?;
                execute(
                    db,
                    if n.is_multiple_of(3) {
                        "nonsense"
                    } else {
                        "DELETE FROM t WHERE false"
                    },
                    [],
                )
            }))
        };
        let (turn, mut writes) = (
            store.0.waiting.turn.lock().await,
            Vec::from_iter((0..7).map(insert)),
        );
        for write in &mut writes {
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            assert!(write.as_mut().poll(&mut context).is_pending());
        }
        drop((writes.remove(4), turn));
        let mut passed = Vec::new();
        for write in writes {
            passed.push(write.await.is_ok());
        }
        assert_eq!(passed, [false, true, true, false, true, false]);
        let found = store.read(|db| rows(db, "SELECT n FROM t", [], |row| row.get::<_, u8>(0)));
        assert_eq!(found.await.unwrap(), [1, 2, 5]);
    }
}
